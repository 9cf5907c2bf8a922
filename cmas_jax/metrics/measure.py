"""A score is statistics for each study plus a reduction of their totals, so a bootstrap only reweighs rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 500_000
_SEED = 0
_DRAWS_PER_RESAMPLE = 20  # t has long tails


@dataclass(frozen=True)
class Measure:
    """`reduce` maps totals [..., columns] to named scores [...]."""

    statistics: np.ndarray  # [studies, columns]
    reduce: Callable[[np.ndarray], dict[str, np.ndarray]]

    @classmethod
    def mean(cls, key: str, values: Sequence[float] | np.ndarray) -> "Measure":
        return cls.share(key, np.column_stack([values, np.ones(len(values))]))

    @classmethod
    def share(cls, key: str, statistics: np.ndarray) -> "Measure":
        """The total of the first column over that of the second."""
        return cls(statistics, lambda totals: {key: ratio(totals[..., 0], totals[..., 1])})


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where `below` is 0."""
    return above / np.where(below > 0, below, np.inf)


def scores_of(measures: Iterable[Measure]) -> dict[str, float]:
    reduced = (measure.reduce(measure.statistics.sum(axis=0)) for measure in measures)
    return {key: float(value) for scores in reduced for key, value in scores.items()}


@dataclass(frozen=True)
class Estimate:
    """A score whose interval and tests cover the training seed as well as the patients.

    A resample is the mean of the seeds on one resample of patients, plus the error of a mean of so few seeds: their
    standard error times a draw from Student's t. Resampling three seeds instead would understate that error.
    """

    seeds: tuple[float, ...]  # each seed's score
    resamples: np.ndarray | None = None  # of their mean; None for a score that was only read from a file

    @property
    def value(self) -> float:
        return float(np.mean(self.seeds))

    def interval(self) -> list[float]:
        return _middle_95(self._draws(0))

    def minus(self, other: "Estimate") -> dict[str, Any]:
        """The `difference`, its `ci95` and `p`. The patients are paired, and the seeds are not."""
        draws = np.round(self._draws(0) - other._draws(1), 12)  # rounding error is no difference
        tail = int(min(np.sum(draws <= 0), np.sum(draws >= 0))) * RESAMPLES / draws.size  # a tie counts on both sides
        p = min(1.0, 2 * (tail + 1) / (RESAMPLES + 1))
        return {"difference": self.value - other.value, "ci95": _middle_95(draws), "p": p}

    def _draws(self, stream: int) -> np.ndarray:
        assert self.resamples is not None
        if (count := len(self.seeds)) == 1:
            return self.resamples
        t = np.random.default_rng(stream).standard_t(count - 1, (_DRAWS_PER_RESAMPLE, RESAMPLES))
        return self.resamples + t * np.std(self.seeds, ddof=1) / np.sqrt(count)


def estimates_of(measures: Sequence[Measure], patients: Sequence[str] | None) -> dict[str, Estimate]:
    """Of one seed. Without `patients`, each study is its own patient."""
    studies = len(measures[0].statistics)
    owners = np.arange(studies) if patients is None else np.unique(np.array(patients), return_inverse=True)[1]
    parts: dict[str, list[np.ndarray]] = {}
    for weights in _study_weights(owners):
        for measure in measures:
            for key, values in measure.reduce(weights @ measure.statistics).items():
                parts.setdefault(key, []).append(values)
    return {key: Estimate((score,), np.concatenate(parts[key])) for key, score in scores_of(measures).items()}


def intervals_of(measures: Sequence[Measure], patients: Sequence[str] | None = None) -> dict[str, list[float]]:
    """95% percentile intervals."""
    return {key: estimate.interval() for key, estimate in estimates_of(measures, patients).items()}


def paired_differences(
    first: Sequence[Measure], second: Sequence[Measure], patients: Sequence[str] | None = None
) -> dict[str, dict[str, Any]]:
    """`first` minus `second`, on the same resamples."""
    theirs = estimates_of(second, patients)
    return {key: ours.minus(theirs[key]) for key, ours in estimates_of(first, patients).items()}


def over_seeds(seeds: Sequence[Mapping[str, Estimate]]) -> dict[str, Estimate]:
    """Of the scores that every seed has."""
    pooled = {}
    for key in seeds[0]:
        if all(key in seed for seed in seeds):
            resamples = [values for seed in seeds if (values := seed[key].resamples) is not None]
            pooled[key] = Estimate(
                tuple(seed[key].value for seed in seeds), np.mean(resamples, 0) if resamples else None
            )
    return pooled


def _study_weights(owners: np.ndarray) -> Iterator[np.ndarray]:
    """How often each study's patient is drawn, [resamples, studies], in parts that bound the memory."""
    patients = int(owners.max()) + 1
    random = np.random.default_rng(_SEED)
    at_once = 100 if 100 * len(owners) <= _WEIGHTS_AT_ONCE else 10
    offsets = np.arange(at_once)[:, None] * patients
    for _ in range(RESAMPLES // at_once):
        draws = random.integers(patients, size=(at_once, patients)) + offsets
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)[:, owners].astype(np.float64)


def _middle_95(values: np.ndarray) -> list[float]:
    return np.percentile(values, [2.5, 97.5]).tolist()
