"""A linear probe: ridge regression from an image's pooled features to the terms that its report asserts."""

from dataclasses import dataclass

import numpy as np

from cmas_jax.metrics.calibration import best_f1

_PENALTIES = np.logspace(-2, 2, 9)  # times a scaled vector's mean squared length


@dataclass(frozen=True)
class Probe:
    weights: np.ndarray  # [features, terms]
    offsets: np.ndarray  # [terms]
    cut: float  # a term is predicted where its estimated chance is higher

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: np.ndarray, held_out: np.ndarray, wanted: np.ndarray) -> "Probe":
        """The penalty is that of the least squared error on `held_out`, which also sets the threshold."""
        mean, spread, rates = vectors.mean(0), vectors.std(0), targets.mean(0)
        scale = spread + spread.mean() + 1e-6  # a channel that is nearly always 0 must not be blown up
        inputs, centred = (vectors - mean) / scale, (targets - rates).astype(np.float32)
        size = max(((spread / scale) ** 2).sum(), 1e-6)
        wide = len(inputs) < inputs.shape[1]  # then the dual problem is the smaller
        values, basis = np.linalg.eigh(inputs @ inputs.T if wide else inputs.T @ inputs)
        projected = basis.T @ (centred if wide else inputs.T @ centred)
        solutions = [basis @ (projected / (values + np.float32(p * size))[:, None]) for p in _PENALTIES]
        choices = [(inputs.T @ solution if wide else solution) / scale[:, None] for solution in solutions]
        weights = min(choices, key=lambda own: np.mean(((held_out - mean) @ own + rates - wanted) ** 2))
        offsets = rates - mean @ weights
        return cls(weights, offsets, _best_threshold((held_out @ weights + offsets).ravel(), wanted.ravel()))

    def predict(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.offsets > self.cut


def _best_threshold(scores: np.ndarray, wanted: np.ndarray) -> float:
    """Half the best micro-F1. For calibrated scores that is the best threshold, and it varies far less with the
    sample than the threshold at which the best was seen."""
    return best_f1(scores, wanted) / 2 if wanted.any() else np.inf
