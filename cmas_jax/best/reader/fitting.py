"""Fits a reader. Each training study is also scored by weights that never saw its patient, to calibrate on."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from cmas_jax.best.reader import reader
from cmas_jax.best.reader.finder import Mentioned, fit_finder
from cmas_jax.best.reader.reader import Decisions, Evidence, Projection, Reader
from cmas_jax.features.head import in_chunks, principal_components
from cmas_jax.io.progress import progress
from cmas_jax.metrics import calibration
from cmas_jax.models.interface import Inputs

FOLDS, COMPONENTS = 4, 192

_PENALTIES = (0.1, 1.0, 3.0, 10.0)  # times a vector's mean squared length
_USUALLY = 0.4  # the share of a finding's reports that must give a side, or a zone, for the reader to give one
_SIDE_ACCURACY = np.array([0.8])  # how often a named side must be right, for a finding that has but one


def fit_projection(read: Callable[[np.ndarray], Inputs], studies: np.ndarray) -> Projection:
    """Halfway to white: the faint components matter, but are noisier. The mean variance is 1."""
    mean, directions, variances = principal_components(read, studies, COMPONENTS)
    spreads = np.sqrt(np.maximum(variances, 0) + 1e-3 * variances.mean() + 1e-12)
    components = directions / np.sqrt(spreads * spreads.mean())
    return Projection(mean, np.pad(components, ((0, 0), (0, COMPONENTS - len(spreads)))).astype(np.float32))


def fit_reader(
    read: Callable[[np.ndarray], Inputs],
    studies: np.ndarray,
    folds: Int[np.ndarray, " studies"],
    said: Mentioned,
    terms: Sequence[int],
    projection: Projection,
) -> Reader:
    """A study whose fold is FOLDS is for validation: no weight learns from it."""
    regions, cells, views = _projected(read, studies, projection)
    values, learned = np.asarray(reader.ridge_values(cells, views)), folds < FOLDS  # type: ignore[arg-type]
    first_view = np.arange(values.shape[1]) < values.shape[1] // 2 - 1
    fits = [_ridge(values, used, said.present, folds) for used in (first_view, np.ones_like(first_view))]
    ridge, held_out = np.stack([fit[0] for fit in fits]), np.stack([fit[1] for fit in fits], 1)
    finders = []
    with progress("Fitting the reader", FOLDS, "folds") as report:
        for fold in range(FOLDS):
            others = learned & (folds != fold)
            finders.append(fit_finder(regions, said, np.flatnonzero(others if others.any() else learned), fold))
            report(fold + 1)
    stacked = jax.tree.map(lambda *own: np.stack(own), *finders)
    rows, parts = [], []
    for fold in range(FOLDS + 1):
        unseen_by = {name: own[fold : fold + 1] if fold < FOLDS else own for name, own in stacked.items()}
        for chunk in in_chunks(np.flatnonzero(folds == fold)):
            rows.append(chunk)
            parts.append(reader.weigh(unseen_by, ridge, regions[chunk], cells[chunk], views[chunk])[0])
    order = np.argsort(np.concatenate(rows))[-len(studies) :]
    evidence = jax.tree.map(lambda *own: np.concatenate(own)[order], *parts)._replace(ridge=held_out)
    return Reader(np.array(terms, np.int32), projection, stacked, ridge, decide(evidence, said))


def _projected(read: Callable[[np.ndarray], Inputs], studies: np.ndarray, projection: Projection) -> list[np.ndarray]:
    parts = []
    for inputs in map(read, in_chunks(studies)):
        regions, cells = reader.project(projection, inputs)
        parts.append((np.asarray(regions.astype(np.float16)), np.asarray(cells), inputs.views))
    return [np.concatenate(own)[: len(studies)] for own in zip(*parts, strict=True)]


def _ridge(
    values: np.ndarray, used: np.ndarray, present: np.ndarray, folds: np.ndarray
) -> tuple[Float[np.ndarray, "values classes"], Float[np.ndarray, "studies classes"]]:
    """The weights, and every study's held-out scores. The last value is 1, and its weight undoes the centring."""
    learned, weights = folds < FOLDS, np.zeros((values.shape[1], present.shape[1]), np.float32)
    mean, targets = values[learned][:, used].mean(0), (present - present[learned].mean(0)).astype(np.float32)
    centred = values[:, used] - mean
    kernel = centred @ centred.T
    size = max(kernel.diagonal().mean(), 1e-6)

    def dual(rows: np.ndarray, penalty: float) -> np.ndarray:
        own = kernel[np.ix_(rows, rows)]
        own[np.diag_indices_from(own)] += penalty * size
        return np.asarray(jax.scipy.linalg.solve(own, targets[rows], assume_a="pos")) if len(own) else targets[rows]

    def held_out(penalty: float) -> np.ndarray:
        scores = np.zeros_like(targets)
        for fold in np.unique(folds):
            others = learned & (folds != fold)
            scores[folds == fold] = kernel[np.ix_(folds == fold, others)] @ dual(others, penalty)
        return scores

    scores = {penalty: held_out(penalty) for penalty in _PENALTIES}
    best = min(scores, key=lambda penalty: np.mean((scores[penalty] - targets) ** 2))
    weights[used] = centred[learned].T @ dual(learned, best)
    weights[-1] -= mean @ weights[used]
    return weights, scores[best]


def decide(evidence: Evidence, said: Mentioned) -> Decisions:
    """The ridge's and the finder's scores count alike, as most findings are too rare to learn their shares from."""
    present, (_, modes, classes) = said.present, evidence.ridge.shape
    mix = np.zeros((modes, 3, classes), np.float32)
    for mode, term in np.ndindex(modes, classes):
        scores = np.stack([evidence.ridge[:, mode, term], evidence.score[:, term]])
        shares = 0.5 / (scores.std(1) + 1e-9)
        middle = shares @ scores.mean(1)
        slope, offset = calibration.platt_scaling(shares @ scores - middle, present[:, term])
        mix[mode, :, term] = *slope * shares, offset - slope * middle
    by_mode = reader.probabilities(mix, evidence).swapaxes(0, 1)
    detectable = np.array([calibration.beats_chance(*pair) for pair in zip(by_mode[-1].T, present.T, strict=True)])
    pooled = [(chances[:, detectable].ravel(), present[:, detectable].ravel()) for chances in by_mode]
    thresholds = np.array([calibration.best_f1(*pair) / 2 for pair in pooled], np.float32)
    dial = np.stack([calibration.thresholds_for(calibration.PRECISIONS, *pair) for pair in pooled])
    sided, zoned = ((part > 0).sum(0) >= _USUALLY * np.maximum(present.sum(0), 1) for part in (said.side, said.zone))
    stated = (by_mode[-1] > thresholds[-1]) & detectable & sided & np.isin(said.side, (1, 2))
    sides = evidence.sides[stated]
    sure = calibration.thresholds_for(
        _SIDE_ACCURACY, reader.lean(sides), 1 + sides[:, :2].argmax(-1) == said.side[stated]
    )
    return Decisions(mix, thresholds, dial, detectable, sided, zoned, sure)
