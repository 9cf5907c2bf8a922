"""A linear probe: ridge regression from an image's pooled features to the terms that its report asserts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cmas_jax.text.labeller import LabelledReport

_PENALTIES = np.logspace(-2, 2, 9)  # times the number of features


@dataclass(frozen=True)
class Probe:
    weights: np.ndarray  # [features, terms]
    thresholds: np.ndarray  # [terms]

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: np.ndarray, held_out: np.ndarray, wanted: np.ndarray) -> "Probe":
        """The penalty is that of the least squared error on `held_out`, and the threshold that of its best micro-F1."""
        mean, scale, rates = vectors.mean(0), vectors.std(0) + 1e-6, targets.mean(0)
        inputs, centred = (vectors - mean) / scale, (targets - rates).astype(np.float32)
        wide = len(inputs) < inputs.shape[1]  # then the dual problem is the smaller
        values, basis = np.linalg.eigh(inputs @ inputs.T if wide else inputs.T @ inputs)
        projected = basis.T @ (centred if wide else inputs.T @ centred)
        solutions = [basis @ (projected / (values + np.float32(p * len(mean)))[:, None]) for p in _PENALTIES]
        choices = [(inputs.T @ solution if wide else solution) / scale[:, None] for solution in solutions]
        weights = min(choices, key=lambda own: np.mean(((held_out - mean) @ own + rates - wanted) ** 2))
        offsets = rates - mean @ weights
        return cls(weights, _best_threshold((held_out @ weights + offsets).ravel(), wanted.ravel()) - offsets)

    def predict(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights > self.thresholds


def _best_threshold(scores: np.ndarray, wanted: np.ndarray) -> float:
    if not wanted.any():
        return np.inf
    order = np.argsort(-scores)
    cut = int((np.cumsum(wanted[order]) / (np.arange(1, len(order) + 1) + wanted.sum())).argmax())
    return float(np.append(scores[order], scores.min() - 1)[cut : cut + 2].mean())


def stock_sentences(reports: Iterable[LabelledReport]) -> dict[str, str]:
    """For each term, the commonest sentence that asserts it alone. The shorter wins a tie."""
    counts = Counter((min(s.terms), s.text) for report in reports for s in report.sentences if len(s.terms) == 1)
    return dict(sorted(counts, key=lambda pair: (counts[pair], -len(pair[1]), pair[1])))
