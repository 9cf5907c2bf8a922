"""Scores whose intervals and tests cover the training seed as well as the patients.

A system's resample is the mean of its seeds on one resample of patients, plus the error of a mean of so few seeds:
their standard error times a draw from Student's t. Resampling three seeds instead would understate that error.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmas_jax.metrics.measure import RESAMPLES, Measure, middle_95, paired_test, resampled, scores_of

_DRAWS_PER_RESAMPLE = 20  # t has long tails


@dataclass(frozen=True)
class Estimate:
    seeds: tuple[float, ...]  # each seed's score
    resamples: np.ndarray | None = None  # of their mean; None for a score that was only read from a file

    @property
    def value(self) -> float:
        return float(np.mean(self.seeds))

    @property
    def sd(self) -> float:
        return float(np.std(self.seeds, ddof=1))

    def interval(self) -> list[float]:
        return middle_95(self._draws(0))

    def minus(self, other: "Estimate") -> dict[str, Any]:
        """The `difference`, its `ci95` and `p`. The patients are paired, and the seeds are not."""
        return paired_test(self.value - other.value, self._draws(0) - other._draws(1))

    def _draws(self, stream: int) -> np.ndarray:
        assert self.resamples is not None
        if (count := len(self.seeds)) == 1:
            return self.resamples
        t = np.random.default_rng(stream).standard_t(count - 1, (_DRAWS_PER_RESAMPLE, RESAMPLES))
        return self.resamples + t * self.sd / np.sqrt(count)


def estimates_of(measures: Sequence[Measure], patients: Sequence[str] | None) -> dict[str, Estimate]:
    """Of one seed."""
    scores = scores_of(measures)
    return {key: Estimate((scores[key],), values) for key, values in resampled(measures, patients).items()}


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
