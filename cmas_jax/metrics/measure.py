"""A score is statistics for each study plus a reduction of their totals, so a bootstrap only reweighs rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 100
_SEED = 0


@dataclass(frozen=True)
class Measure:
    """`reduce` maps totals [..., columns] to named scores [...]."""

    statistics: np.ndarray  # [studies, columns]
    reduce: Callable[[np.ndarray], dict[str, np.ndarray]]

    @classmethod
    def mean(cls, key: str, values: Sequence[float] | np.ndarray) -> "Measure":
        statistics = np.column_stack([values, np.ones(len(values))])
        return cls(statistics, lambda totals: {key: ratio(totals[..., 0], totals[..., 1])})

    @classmethod
    def averaged(cls, seeds: Sequence["Measure"]) -> "Measure":
        """The mean of one measure over several runs on the same studies. A resample takes the same patients of all."""

        def reduce(totals: np.ndarray) -> dict[str, np.ndarray]:
            each = [one.reduce(own) for one, own in zip(seeds, np.split(totals, len(seeds), -1), strict=True)]
            return {key: np.mean([scores[key] for scores in each], 0) for key in each[0]}

        return cls(np.concatenate([one.statistics for one in seeds], -1), reduce)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where `below` is 0."""
    return above / np.where(below > 0, below, np.inf)


def scores_of(measures: Iterable[Measure], rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
    reduced = (measure.reduce(measure.statistics[rows].sum(axis=0)) for measure in measures)
    return {key: float(value) for scores in reduced for key, value in scores.items()}


def intervals_of(measures: Sequence[Measure], patients: Sequence[str] | None = None) -> dict[str, list[float]]:
    """95% percentile intervals. Without `patients`, each study is its own patient."""
    return {key: _middle_95(values) for key, values in _resampled(measures, patients).items()}


def paired_differences(
    first: Sequence[Measure], second: Sequence[Measure], patients: Sequence[str] | None = None
) -> dict[str, dict[str, Any]]:
    """`first` minus `second`, on the same resamples. The two-sided p counts a tie on both sides."""
    ours, theirs = scores_of(first), scores_of(second)
    our_resamples, their_resamples = _resampled(first, patients), _resampled(second, patients)
    results = {}
    for key in ours:
        differences = np.round(our_resamples[key] - their_resamples[key], 12)  # rounding error is no difference
        tail = min(np.sum(differences <= 0), np.sum(differences >= 0))
        p = min(1.0, 2 * (int(tail) + 1) / (RESAMPLES + 1))
        results[key] = {"difference": ours[key] - theirs[key], "ci95": _middle_95(differences), "p": p}
    return results


def _resampled(measures: Sequence[Measure], patients: Sequence[str] | None) -> dict[str, np.ndarray]:
    studies = len(measures[0].statistics)
    owners = np.arange(studies) if patients is None else np.unique(np.array(patients), return_inverse=True)[1]
    parts: dict[str, list[np.ndarray]] = {}
    for weights in _study_weights(owners):
        for measure in measures:
            for key, values in measure.reduce(weights @ measure.statistics).items():
                parts.setdefault(key, []).append(values)
    return {key: np.concatenate(values) for key, values in parts.items()}


def _study_weights(owners: np.ndarray) -> Iterator[np.ndarray]:
    """How often each study's patient is drawn, [resamples, studies], in parts that bound the memory."""
    patients = int(owners.max()) + 1
    random = np.random.default_rng(_SEED)
    offsets = np.arange(_RESAMPLES_AT_ONCE)[:, None] * patients
    for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE):
        draws = random.integers(patients, size=(_RESAMPLES_AT_ONCE, patients)) + offsets
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)[:, owners].astype(np.float64)


def _middle_95(values: np.ndarray) -> list[float]:
    return np.percentile(values, [2.5, 97.5]).tolist()
