"""Warns when a run is scored on studies that it was trained on."""

import csv
import io
import logging

from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.io.files import unguard_cell
from cmas_jax.runs.run import Run

_logger = logging.getLogger(__name__)


def warn_of_leaks(evaluation: Evaluation, run: Run, whose: str) -> None:
    """Adds a warning to each section. `whose` names `run` in it."""
    splits = run.folder / "splits.csv"
    if not splits.exists():
        _logger.info("%s lists no training studies, so any overlap with the scored ones is not checked.", run.folder)
        return
    rows = csv.reader(io.StringIO(splits.read_bytes().decode("utf-8-sig", "replace"), newline=""))
    training = [row for row in rows if row[2:] == ["train"]]
    ids, patients = ({unguard_cell(row[column]) for row in training} for column in (0, 1))
    if shared := sum(study.id in ids or study.patient in patients for study in evaluation.studies):
        for warnings in evaluation.warnings.values():
            warnings.append(
                f"{shared} of the {len(evaluation.studies)} scored studies share an id or a patient with the training "
                f"split of {whose}. Unless the names coincide by chance, the scores are too high."
            )
