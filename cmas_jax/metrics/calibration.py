"""How well probabilities rank studies, whether they mean what they say, and where to cut them."""

import itertools
from typing import Any

import numpy as np
import scipy  # `scipy.stats` is slow to import, and this way loads only when it is used

PRECISIONS = np.linspace(0, 1, 101)

_BIN_EDGES = (0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, np.inf)
_P = 0.006  # dozens of findings are tested at once, so 0.05 would pass a few by luck


def auroc(scores: np.ndarray, wanted: np.ndarray) -> float | None:
    """None without both a positive and a negative."""
    if wanted.all() or not wanted.any():
        return None
    return float(scipy.stats.mannwhitneyu(scores[wanted], scores[~wanted]).statistic / wanted.sum() / (~wanted).sum())


def beats_chance(scores: np.ndarray, wanted: np.ndarray) -> bool:
    """By the Mann-Whitney test."""
    if wanted.all() or not wanted.any() or not np.ptp(scores):
        return False
    return bool(
        scipy.stats.mannwhitneyu(scores[wanted], scores[~wanted], alternative="greater", method="asymptotic").pvalue
        < _P
    )


def calibration_scores(probabilities: np.ndarray, wanted: np.ndarray) -> dict[str, Any]:
    """Each row of `calibration` has a bin's mean probability, its share of positives, and its size."""
    bins = ((low <= probabilities) & (probabilities < high) for low, high in itertools.pairwise(_BIN_EDGES))
    rows = [[float(probabilities[own].mean()), float(wanted[own].mean()), int(own.sum())] for own in bins if own.any()]
    return {
        "auroc": auroc(probabilities, wanted),
        "calibration_error": sum(abs(said - seen) * size for said, seen, size in rows) / len(wanted),
        "positives": int(wanted.sum()),
        "mean_probability": float(probabilities.mean()),
        "calibration": rows,
    }


def best_f1(scores: np.ndarray, wanted: np.ndarray) -> float:
    """Over all thresholds. For calibrated scores, half of it is the best threshold."""
    found = np.cumsum(wanted[np.argsort(-scores)])
    return float((2 * found / (np.arange(1, len(found) + 1) + wanted.sum())).max(initial=0))


def thresholds_for(precisions: np.ndarray, probabilities: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each precision, the lowest threshold above which it is met. That is 1 where none meets it."""
    order = np.argsort(-probabilities, kind="stable")
    reached = np.cumsum(wanted[order]) / np.arange(1, len(order) + 1)
    counts = np.searchsorted(-np.maximum.accumulate(reached[::-1])[::-1], -precisions, "right")
    return np.where(counts > 0, np.append(probabilities[order], 0)[counts], 1).astype(np.float32)


def platt_scaling(scores: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """The slope and offset of a logistic regression, with Platt's soft targets. The slope is never negative."""
    positives, negatives = wanted.sum(), (~wanted).sum()
    targets = np.where(wanted, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    values, base = np.stack([scores, np.ones_like(scores)], 1), scipy.special.logit(targets.mean())
    slope, offset = logistic_regression(values, targets, np.array([0, base]), np.full(2, 100.0))
    return (float(slope), float(offset)) if slope > 0 else (0.0, float(base))


def logistic_regression(values: np.ndarray, wanted: np.ndarray, prior: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The likeliest weights, if each is normal about its `prior` beforehand. With no studies, they are the prior."""
    weights, stiffness = prior.astype(float), spread**-2.0
    for _ in range(50):
        chance = scipy.special.expit(values @ weights)
        curvature = (values.T * chance * (1 - chance)) @ values + np.diag(stiffness + 1e-3)
        step = np.linalg.solve(curvature, values.T @ (wanted - chance) - stiffness * (weights - prior))
        weights += step / max(1, np.abs(step).max())  # a full step of Newton's can overshoot
        if np.abs(step).max() < 1e-6:
            break
    return weights
