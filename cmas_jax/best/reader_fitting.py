"""Fits a run's reader to what its training reports mention. Every seed gets the same.

Each training study is also scored by weights that never saw its patient, to calibrate on. Near-synonyms, which tag F1
counts as one, are one class.
"""

import logging
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from cmas_jax.best import reader
from cmas_jax.best.finder import Mentioned, fit_finder
from cmas_jax.best.reader import Decisions, Evidence, Projection, Reader
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.errors import InputError
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import in_chunks, principal_components
from cmas_jax.features.probe import VALIDATION, fit_ridge
from cmas_jax.io.files import fingerprint
from cmas_jax.io.progress import progress
from cmas_jax.metrics import calibration
from cmas_jax.metrics.tags import headings, speakers_of, tag_name
from cmas_jax.models.interface import Inputs
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import cached_tree, checksum
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import ZONES, joint_places, places_of

_logger = logging.getLogger(__name__)

_CACHE_VERSION = 1
_MOST_STUDIES, _MOST_BYTES = 8_000, 2**29  # the ridge's memory grows with the square, and the finder holds its regions
_REGIONS_FOR_COMPONENTS = 25_000
FOLDS, COMPONENTS = 4, 192

_PENALTIES = (0.1, 1.0, 3.0, 10.0)
_USUALLY = 0.4  # the share of a finding's reports that must give a side, or a zone, for the reader to give one
_SIDE_ACCURACY = np.array([0.8])  # how often a named side must be right, for a finding that has but one


def give_reader(run: Run, data: PreparedData, frozen: FeatureCache, parent: Run | None, cache: Path) -> None:
    if not run.config.backbone.reader or run.has("reader"):
        return
    most, labels = (
        min(_MOST_STUDIES, _MOST_BYTES // (2 * frozen.shape[0] * COMPONENTS)),
        run.config.model.classifier_labels,
    )
    training, held_out = _sample(data.studies, "train", most), _sample(data.studies, "validation", most // 4)
    chosen = np.concatenate([training, held_out])
    studies = [data.studies[index] for index in chosen]
    classes = classes_of(studies[: len(training)], run.labeller, labels)
    said = mentioned(studies, classes, run.labeller, labels)
    folds = np.array([zlib.crc32(s.patient.encode()) % FOLDS if s.split == "train" else FOLDS for s in studies])
    if parent:  # its writers expect the same meaning in each channel
        projection = Reader.from_arrays(parent.read("reader")).projection
    else:
        projection = fit_projection(frozen.read, training[: _REGIONS_FOR_COMPONENTS // frozen.shape[0] + 1])
    images, terms = [b"".join(frozen.keys[index]).hex() for index in chosen], run.lexicon.terms
    key = fingerprint(
        _CACHE_VERSION,
        frozen.folder.name,
        images,
        terms,
        classes,
        checksum({"folds": folds, **said._asdict(), **projection._asdict()}),
    )

    def fit() -> dict[str, Any]:
        _logger.info("Fitting the reader to %d findings in %d studies.", len(classes), len(training))
        return fit_reader(frozen.read, chosen, folds, said, list(map(terms.index, classes)), projection).to_arrays()

    arrays = cached_tree(cache / "heads" / f"{key}.safetensors", fit)
    if blind := [name for name, seen in zip(classes, arrays["decisions"]["detectable"], strict=True) if not seen]:
        level = logging.WARNING if len(blind) == len(classes) else logging.INFO
        _logger.log(
            level, "The reader does no better than chance on these, and never asserts them: %s.", ", ".join(blind)
        )
    run.write("reader", arrays)


def _sample(studies: Sequence[Study], split: str, most: int) -> np.ndarray:
    """A map is of the first view, so a study whose first is lateral is passed over, unless all are such."""
    own = [index for index, study in enumerate(studies) if study.split == split]
    frontal = [index for index in own if studies[index].views[:1] != ("lateral",)]
    return np.random.default_rng(0).permutation(frontal or own)[:most]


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
    """The weights, and every study's held-out scores. The last value is 1, and its weight is the offset."""
    ridge = fit_ridge(values[:, used], present, np.where(folds < FOLDS, folds, VALIDATION), _PENALTIES)
    weights = np.zeros((values.shape[1], present.shape[1]), np.float32)
    weights[used] = ridge.weights
    weights[-1] += ridge.offsets
    return weights, ridge.held_out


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


def classes_of(studies: Sequence[Study], labeller: Labeller, labels: str) -> list[str]:
    """The commonest term of each class speaks for it."""
    speakers = speakers_of(labeller.whole_report_terms(study.text) for study in studies)
    tagged = {tag_name(tag) for study in studies for tag in headings(study.tags)} if labels == "tags" else speakers
    if not (classes := sorted(term for name, term in speakers.items() if name in tagged)):
        raise InputError(
            f"config.model.classifier_labels is {labels!r}, but the training split has "
            "none that its reports assert. Choose another, or check text.lexicon."
        )
    return classes


def mentioned(studies: Sequence[Study], classes: Sequence[str], labeller: Labeller, labels: str) -> Mentioned:
    """With "tags", those say what is present. Places always come from the text."""
    names, codes = list(map(tag_name, classes)), np.zeros((len(studies), len(classes)), np.int8)
    for row, study in zip(codes, studies, strict=True):
        mentions = (one for section in SECTIONS for one in labeller.all_mentions(study.text(section), section))
        places = joint_places(one._replace(term=tag_name(one.term)) for one in mentions)
        if labels == "tags":
            places = {name: places.get(name, 1) for name in map(tag_name, headings(study.tags))}
        row[:] = [places.get(name, 0) for name in names]
    midline = np.isin(classes, places_of(labeller.lexicon.language).unplaced)
    side, zone = np.divmod(np.maximum(codes - 1, 0), len(ZONES))
    return Mentioned(codes > 0, side, zone, (codes > 0) & midline)
