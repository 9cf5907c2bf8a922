"""Whether reports assert the abnormalities that their references do, for each term and each report."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from cmas_jax.metrics.measure import Measure, ratio
from cmas_jax.text.labeller import LabelledReport

SCORED_TERMS = 10


def frequent_terms(reports: Iterable[LabelledReport], count: int = SCORED_TERMS) -> list[str]:
    """The terms that most reports assert, commonest first. Ties go by name."""
    counts = Counter(term for report in reports for term in report.terms)
    return sorted(counts, key=lambda term: (-counts[term], term))[:count]


def outcomes(
    asserted: Sequence[Collection[str]], wanted: Sequence[Collection[str]], terms: Sequence[str]
) -> np.ndarray:
    """[studies, 4, terms]: found, invented, missed, and rightly left out."""
    said, true = (
        np.array([[term in study for term in terms] for study in side], bool).reshape(len(side), len(terms))
        for side in (asserted, wanted)
    )
    return np.stack([said & true, said & ~true, ~said & true, ~said & ~true], axis=1).astype(np.float64)


def f1(found: np.ndarray, invented: np.ndarray, missed: np.ndarray) -> np.ndarray:
    return ratio(2 * found, 2 * found + invented + missed)


def term_scores(found: np.ndarray, invented: np.ndarray, missed: np.ndarray, left: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": ratio(found, found + invented),
        "recall": ratio(found, found + missed),
        "f1": f1(found, invented, missed),
        "fpr": ratio(invented, invented + left),
    }


def abnormality_measure(study_outcomes: np.ndarray) -> Measure:
    return Measure(study_outcomes.reshape(len(study_outcomes), -1).astype(np.int8), _averages)


def _averages(totals: np.ndarray) -> dict[str, np.ndarray]:
    """Each macro average takes the terms that bear on it, so that the references score 1 against themselves."""
    found, invented, missed, left = np.split(totals, 4, axis=-1)
    on_either_side = found + invented + missed > 0
    counted = {
        "precision": on_either_side,
        "recall": found + missed > 0,
        "f1": on_either_side,
        "fpr": invented + left > 0,
    }
    scores = term_scores(found, invented, missed, left)
    macro = {key: ratio(values.sum(axis=-1), counted[key].sum(axis=-1)) for key, values in scores.items()}
    return {**macro, "micro_f1": f1(found.sum(axis=-1), invented.sum(axis=-1), missed.sum(axis=-1))}
