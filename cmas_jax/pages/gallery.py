"""Chooses the studies that a run's page shows, and writes their reports again, this time with attention."""

from collections import Counter

import numpy as np

from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.inference.context import Context
from cmas_jax.inference.reports import Report, add_section, blank_report
from cmas_jax.text.labeller import Labeller

_PER_GROUP = 6


def choose(evaluation: Evaluation, labeller: Labeller) -> dict[str, list[int]]:
    """Places in `evaluation.studies`. The random ones are drawn from all, so they may be among the best or worst."""
    studies = evaluation.studies
    groups = {"random": np.random.default_rng(0).permutation(len(studies))[:_PER_GROUP].tolist()}
    section = next(iter(evaluation.scores), "")
    rows = [row for row, study in enumerate(studies) if section and study.text(section)]

    def merit(row: int) -> tuple[int, float]:
        texts = evaluation.texts[section]["model"][row], studies[row].text(section)
        stated, wanted = (labeller.label(text, section).terms for text in texts)
        # Pairs of characters need no tokeniser, in either language.
        one, other = (Counter(zip(text.lower(), text.lower()[1:], strict=False)) for text in texts)
        return len(stated & wanted) - len(stated ^ wanted), (one & other).total() / max((one | other).total(), 1)

    ranked, count = sorted(rows, key=merit), min(_PER_GROUP, len(rows) // 2)
    return groups | ({"best": ranked[::-1][:count], "worst": ranked[:count]} if count else {})


def rewrite(context: Context, indices: np.ndarray, rows: list[int]) -> dict[int, Report]:
    """The detailed reports of these rows of a split. Every host must call it.

    The decoders are compiled already, and a study keeps its seed, so a sampled report is the one that was scored.
    """
    run, studies = context.run, [context.data.studies[index] for index in indices[rows]]
    reports = [blank_report(study.id, details=True) for study in studies]
    for section in run.sections:
        findings = [report["findings"] for report in reports] if section == "impression" else None
        batches = context.candidates(indices[rows], section, findings)
        written = [(batch, row) for batch in batches for row in range(len(batch.votes))]
        for report, study, (batch, row) in zip(reports, studies, written, strict=True):
            add_section(report, run, section, batch, row, len(study.images))
    if context.reader and rows:
        context.seeing.add_observations(reports, context.sight(indices[rows]))
    return dict(zip(rows, reports, strict=True))
