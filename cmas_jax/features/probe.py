"""Ridge regression from image features to labels, for the head, the reader and the controls."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Int

from cmas_jax.metrics.calibration import best_f1

VALIDATION = -1  # the fold of a study from which no weight learns
_PROBE_PENALTIES = np.logspace(-2, 2, 9).tolist()


class Ridge(NamedTuple):
    weights: Float[np.ndarray, "values classes"]
    offsets: Float[np.ndarray, " classes"]
    held_out: Float[np.ndarray, "studies classes"]  # each study's scores, by weights that did not see its fold


def label_table(labels: Iterable[Collection[str]], names: Sequence[str]) -> Bool[np.ndarray, "studies classes"]:
    return np.array([[name in own for name in names] for own in labels], bool)


def fit_ridge(
    vectors: Float[np.ndarray, "studies values"],
    targets: Bool[np.ndarray, "studies classes"],
    folds: Int[np.ndarray, " studies"],
    penalties: Sequence[float],
) -> Ridge:
    """Takes the penalty with the least held-out squared error. A penalty is in units of a vector's squared length."""
    learned = folds != VALIDATION
    mean, rates = vectors[learned].mean(0), targets[learned].mean(0, dtype=np.float32)
    inputs, wanted = (vectors - mean).astype(np.float32, copy=False), targets - rates
    sizes = np.multiply(penalties, max(np.einsum("sv,sv->", inputs, inputs) / len(inputs), 1e-6))
    choices = _solve(inputs[learned], wanted[learned], sizes)
    held_out = inputs @ choices
    for fold in np.unique(folds[learned]):
        others = learned & (folds != fold)
        held_out[:, folds == fold] = inputs[folds == fold] @ _solve(inputs[others], wanted[others], sizes)
    best = np.argmin(((held_out - wanted) ** 2).mean((1, 2)))
    return Ridge(choices[best], rates - mean @ choices[best], held_out[best] + rates)


def _solve(inputs: np.ndarray, wanted: np.ndarray, sizes: np.ndarray) -> Float[np.ndarray, "penalties values classes"]:
    if not len(inputs):
        return np.zeros((len(sizes), inputs.shape[1], wanted.shape[1]), np.float32)
    wide = len(inputs) < inputs.shape[1]  # then the dual problem is the smaller
    gram, right = (inputs @ inputs.T, wanted) if wide else (inputs.T @ inputs, inputs.T @ wanted)
    diagonal, solutions = gram.diagonal().copy(), []
    for size in sizes:
        np.fill_diagonal(gram, diagonal + size)
        solutions.append(scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), right))
    return inputs.T @ np.stack(solutions) if wide else np.stack(solutions)


@dataclass(frozen=True)
class Probe:
    """A ridge regression on standardised features, with a threshold."""

    weights: Float[np.ndarray, "values classes"]
    offsets: Float[np.ndarray, " classes"]
    cut: float  # a class is predicted where its estimated chance is higher

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: np.ndarray, held_out: np.ndarray, wanted: np.ndarray) -> "Probe":
        """`held_out` and its `wanted` labels choose the penalty and the threshold."""
        scale, folds = standard_scale(vectors.std(0)), np.repeat([0, VALIDATION], [len(vectors), len(held_out)])
        ridge = fit_ridge(np.vstack([vectors, held_out]) / scale, np.vstack([targets, wanted]), folds, _PROBE_PENALTIES)
        # For calibrated scores, half the best F1 is the best threshold. It varies far less than the one that gave it.
        cut = best_f1(ridge.held_out[len(vectors) :].ravel(), wanted.ravel()) / 2 if wanted.any() else np.inf
        return cls(ridge.weights / scale[:, None], ridge.offsets, cut)

    def predict(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.offsets > self.cut


def standard_scale(spread: np.ndarray) -> np.ndarray:
    """What each channel is divided by. One that is nearly always 0 must not be blown up."""
    return spread + spread.mean() + 1e-6
