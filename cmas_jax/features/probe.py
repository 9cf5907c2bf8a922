"""Ridge regression from image features to labels, for the head, the views and the controls."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Int

from cmas_jax.metrics.calibration import best_f1

VALIDATION = -1  # the fold of a study from which no weight learns
_PROBE_PENALTIES = np.logspace(-2, 2, 9).tolist()


Labelled = tuple[Float[np.ndarray, "studies values"], Bool[np.ndarray, "studies classes"]]


class Moments:
    """The mean of rows that come in parts, and the sum of their centred outer products."""

    def __init__(self) -> None:
        self.count, self.mean, self.products = 0, np.zeros((), np.float32), np.zeros((), np.float32)

    def add(self, rows: np.ndarray) -> None:
        """The difference of the two means counts as one more row (Chan, Golub and LeVeque, 1979)."""
        mean, share = rows.mean(0, dtype=np.float32), len(rows) / (self.count + len(rows))
        centred = np.vstack([rows - mean, (mean - self.mean) * (self.count * share) ** 0.5], dtype=np.float32)
        self.products = self.products + centred.T @ centred
        self.count, self.mean = self.count + len(rows), self.mean + (mean - self.mean) * share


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
    if len(inputs) < inputs.shape[1]:  # then the dual problem is the smaller
        return inputs.T @ _penalised(inputs @ inputs.T, wanted, sizes)
    return _penalised(inputs.T @ inputs, inputs.T @ wanted, sizes)


def _penalised(gram: np.ndarray, right: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    diagonal, solutions = gram.diagonal().copy(), []
    for size in sizes:
        np.fill_diagonal(gram, diagonal + size)
        solutions.append(scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), right))
    return np.stack(solutions)


def _streamed_ridge(parts: Iterable[Labelled], validation: Labelled) -> Ridge:
    """`fit_ridge` for more studies than memory holds. Only the validation studies get held-out scores."""
    moments, (vectors, wanted) = Moments(), validation
    for part in parts:
        moments.add(np.hstack(part))
    count = vectors.shape[1]
    (mean, rates), (gram, right) = np.split(moments.mean, [count]), np.hsplit(moments.products[:count], [count])
    choices = _penalised(gram, right, np.multiply(_PROBE_PENALTIES, max(gram.trace() / moments.count, 1e-6)))
    held_out = (vectors - mean) @ choices + rates
    best = np.argmin(((held_out - wanted) ** 2).mean((1, 2)))
    return Ridge(choices[best], rates - mean @ choices[best], held_out[best])


@dataclass(frozen=True)
class Probe:
    """A ridge regression on standardised features, with a threshold."""

    weights: Float[np.ndarray, "values classes"]
    offsets: Float[np.ndarray, " classes"]
    cut: float  # a class is predicted where its estimated chance is higher

    @classmethod
    def fit(
        cls,
        vectors: np.ndarray,
        targets: np.ndarray,
        held_out: np.ndarray,
        wanted: np.ndarray,
        more: Iterable[Labelled] | None = None,
    ) -> "Probe":
        """`held_out` and its `wanted` labels choose the penalty and the threshold. `more` streams further studies."""
        scale, folds = standard_scale(vectors.std(0)), np.repeat([0, VALIDATION], [len(vectors), len(held_out)])
        if more is None:
            everyone = np.vstack([vectors, held_out]) / scale
            ridge = fit_ridge(everyone, np.vstack([targets, wanted]), folds, _PROBE_PENALTIES)
        else:
            parts = ((own / scale, labels) for own, labels in itertools.chain([(vectors, targets)], more))
            ridge = _streamed_ridge(parts, (held_out / scale, wanted))
        # For calibrated scores, half the best F1 is the best threshold. It varies far less than the one that gave it.
        cut = best_f1(ridge.held_out[-len(held_out) :].ravel(), wanted.ravel()) / 2 if wanted.any() else np.inf
        return cls(ridge.weights / scale[:, None], ridge.offsets, cut)

    def predict(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.offsets > self.cut


def standard_scale(spread: np.ndarray) -> np.ndarray:
    """What each channel is divided by. One that is nearly always 0 must not be blown up."""
    return spread + spread.mean() + 1e-6
