"""Warns when a run is scored on studies that it was trained on."""

import logging

from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.runs.run import Run

_logger = logging.getLogger(__name__)


def warn_of_leaks(evaluation: Evaluation, run: Run, whose: str) -> None:
    """Adds a warning to each section. `whose` names `run` in it."""
    if not (training := [row for row in run.splits() if row["split"] == "train"]):
        _logger.info("%s lists no training studies, so any overlap with the scored ones is not checked.", run.folder)
        return
    ids, patients = ({row[column] for row in training} for column in ("id", "patient"))
    if shared := sum(study.id in ids or study.patient in patients for study in evaluation.studies):
        for warnings in evaluation.warnings.values():
            warnings.append(
                f"{shared} of the {len(evaluation.studies)} scored studies share an id or a patient with the training "
                f"split of {whose}. Unless the names coincide by chance, the scores are too high."
            )
