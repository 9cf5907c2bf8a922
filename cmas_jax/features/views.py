"""Tells from its pixels whether an image is an upright chest, and whether it is frontal or lateral.

It needs no encoder, so it orders a study's images before the backbone is tuned or any feature is computed. Each run
fits its own, to its training images.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.views import FRONTAL, LATERAL, UNKNOWN, kind_of, parse_views
from cmas_jax.features.familiarity import LEAST_IMAGES, Familiarity
from cmas_jax.features.probe import fit_ridge
from cmas_jax.io.files import fingerprint
from cmas_jax.io.threads import in_threads
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import cached_tree, checksum

_logger = logging.getLogger(__name__)

UNFAMILIAR = "is unlike the chest X-rays that the model was trained on"
_BLANK, _INVERTED, _TURNED = "is blank", "looks inverted, with dark bones", "looks sideways or upside down"
_VIEWS = (FRONTAL, LATERAL, UNKNOWN)

_VERSION = 2  # raise it when any image would be judged otherwise: a cache is keyed by it
_SAMPLED_STUDIES = 400
_THREADS = 2  # more would wait for Python's lock
_SIDE, _CELLS, _DIRECTIONS, _THUMBNAIL_SIDE = 64, 8, 8, 16
_MARGIN, _THUMBNAIL_MARGIN = 1.25, 1.3  # past the training images' distances, for other hospitals' chests
_ODD = 0.6  # of the limit: an image that lies nearer is upright, and is not tried the other ways
_BETTER = 0.85  # of its own distance: how near another way of holding an image must come
_LATERAL_BELOW, _FRONTAL_ABOVE = 0.55, 0.8  # of `_symmetry`
_PROBE_CUT = 0.32  # between the laterals' 0 and the frontals' 1. Low, as bedside frontals are often off-centre
_LEAST_LATERAL_SHARE = 0.1  # fewer lopsided images than this are odd frontals, and no second view


class Verdict(NamedTuple):
    frontality: float  # above 0 for a frontal
    view: str
    fault: str = ""  # why it is no upright chest

    def with_fault(self, fault: str, name: str) -> "Verdict":
        return Verdict(self.frontality, LATERAL if kind_of(name) == LATERAL else UNKNOWN, fault)


def in_order(verdicts: Sequence[Verdict]) -> list[int]:
    """The clearest frontal, the clearest lateral, the other frontals and laterals, and last what is neither."""
    ranked = sorted(range(len(verdicts)), key=lambda place: -verdicts[place].frontality)
    frontals, laterals, others = ([place for place in ranked if verdicts[place].view == view] for view in _VIEWS)
    if not frontals:  # the likeliest to be one after all comes first
        return ranked
    return [*frontals[:1], *laterals[-1:], *frontals[1:], *laterals[:-1], *others]


def _small(image: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def _gradients(image: np.ndarray) -> np.ndarray:
    """For each cell of a grid, its brightness and a histogram of the directions in which it gets brighter."""
    ranks = _ranks(_small(image))
    down, across = np.gradient(ranks)
    turns = np.arctan2(down, across) * (_DIRECTIONS / (2 * np.pi))
    apart = np.abs(turns - np.arange(_DIRECTIONS, dtype=np.float32)[:, None, None] + _DIRECTIONS // 2)
    votes = np.maximum(0, 1 - np.minimum(apart, _DIRECTIONS - apart)) * np.sqrt(np.hypot(down, across))
    pool = np.maximum(0, 1 - np.abs((np.arange(_SIDE) + 0.5) * _CELLS / _SIDE - 0.5 - np.arange(_CELLS)[:, None]))
    pool = (pool / pool.sum(1, keepdims=True)).astype(np.float32)
    histograms = pool @ votes @ pool.T
    return np.append(np.sqrt(histograms / (histograms.sum(0) + 0.02)), pool @ ranks @ pool.T)


def _thumbnail(image: np.ndarray) -> np.ndarray:
    """Of mean 0 and length 1, so that exposure does not count."""
    small = Image.fromarray(image.astype(np.float32)).resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR)
    centred = (pixels := np.asarray(small, np.float64).ravel()) - pixels.mean()
    return centred / max(np.linalg.norm(centred), 1e-9)


def _ranks(image: np.ndarray) -> np.ndarray:
    """From 0 to 1, so that neither exposure nor the grey curve counts."""
    counts = np.bincount(image.ravel())
    return ((counts.cumsum() - counts / 2) / image.size).astype(np.float32)[image]


def _symmetry(image: np.ndarray) -> float:
    """About 1 for a frontal, whose halves mirror each other around a bright middle, and about 0.35 for a lateral."""
    ranks = _ranks(np.asarray(Image.fromarray(_small(image)).reduce(2)))
    slopes = np.gradient(ranks, axis=1)[2:28]
    slopes, columns = np.sign(slopes) * np.sqrt(np.abs(slopes)), ranks[6:20].mean(0)

    def around(middle: int) -> float:
        half = min(middle, 32 - middle)
        own = slopes[:, middle - half : middle + half]
        lungs = columns[middle - 9 : middle - 3].mean() + columns[middle + 3 : middle + 9].mean()
        mirrored = -(own * own[:, ::-1]).sum() / ((own * own).sum() + 1e-6)
        return float(mirrored + columns[middle - 2 : middle + 2].mean() - lungs / 2)

    return max(map(around, range(12, 21)))


@dataclass(frozen=True, eq=False)
class ViewFinder:
    familiarity: Familiarity
    probe: np.ndarray  # its weights and then its offset. Empty if training lacked either view, when symmetry decides
    needs_frontal: bool  # false for a model of laterals
    describe: Callable[[np.ndarray], np.ndarray] = _gradients

    @classmethod
    def fit(cls, images: Sequence[np.ndarray], names: Sequence[str]) -> "ViewFinder":
        """`names` are the archive's views. Where it names none, the clearly symmetric images count as frontal."""
        vectors, kinds = np.stack(list(map(_gradients, images))), np.array(list(map(kind_of, names)))
        unnamed, named_laterals = kinds == UNKNOWN, (kinds == LATERAL).sum()
        symmetry = np.array([_symmetry(image) if own else np.nan for image, own in zip(images, unnamed, strict=True)])
        frontal = (kinds == FRONTAL) | (symmetry > _FRONTAL_ABOVE)
        lateral = (kinds == LATERAL) | (symmetry < _LATERAL_BELOW)
        probe = np.zeros(0, np.float32)
        has_laterals = named_laterals >= LEAST_IMAGES or lateral.mean() >= _LEAST_LATERAL_SHARE
        if has_laterals and min(frontal.sum(), lateral.sum()) >= LEAST_IMAGES:
            # A lateral may face either way.
            mirrored = np.stack([_gradients(images[place][:, ::-1]) for place in np.flatnonzero(lateral).tolist()])
            probe = _fit_probe(vectors[frontal], np.concatenate([vectors[lateral], mirrored]))
            vectors = np.concatenate([vectors, mirrored[::2]])
        return cls(Familiarity.fit(vectors, _MARGIN), probe, bool(frontal.mean() >= _LEAST_LATERAL_SHARE))

    @classmethod
    def of(cls, run: Run) -> "ViewFinder":
        """In a run that has none, "familiarity" is of thumbnails, which show the gross faults, and not of features."""
        if run.config.data.as_listed and run.has("familiarity") and not run.has("views"):
            own, wanted = Familiarity.from_arrays(run.read("familiarity")), parse_views(run.config.data.views)
            needs_frontal = set(map(kind_of, wanted)) != {LATERAL}
            return cls(replace(own, limit=own.limit * _THUMBNAIL_MARGIN), np.zeros(0), needs_frontal, _thumbnail)
        arrays = run.read("views")
        return cls(Familiarity.from_arrays(arrays), arrays["probe"], bool(arrays["needs_frontal"]))

    def to_arrays(self) -> dict[str, Any]:
        return self.familiarity.to_arrays() | {"probe": self.probe, "needs_frontal": np.array(self.needs_frontal)}

    def judge(self, image: np.ndarray, name: str = "") -> Verdict:
        """`name` is the view that the archive or the header gives. What it calls lateral is never taken for frontal."""
        if image.min() == image.max():
            return Verdict(-np.inf, UNKNOWN, _BLANK)
        vector, named = self.describe(image), kind_of(name)
        if len(self.probe):
            frontality = float(vector @ self.probe[:-1] + self.probe[-1]) - _PROBE_CUT
        else:
            frontality = _symmetry(image) - _LATERAL_BELOW
        trusted = named == FRONTAL and not len(self.probe)
        verdict = Verdict(frontality, FRONTAL if trusted or (frontality > 0 and named != LATERAL) else LATERAL)
        return verdict.with_fault(fault, name) if (fault := self._fault(image, vector)) else verdict

    def _fault(self, image: np.ndarray, vector: np.ndarray) -> str:
        if (distance := self.familiarity.distance(vector)) < _ODD * self.familiarity.limit:
            return ""
        others = [255 - image, *(np.rot90(image, turns) for turns in (1, 2, 3))]
        distances = self.familiarity.distance(np.stack(list(map(self.describe, others))))
        if distances.min() < min(_BETTER * distance, self.familiarity.limit):
            return _TURNED if distances.argmin() else _INVERTED
        return UNFAMILIAR if distance > self.familiarity.limit else ""


def _fit_probe(frontals: np.ndarray, laterals: np.ndarray) -> np.ndarray:
    """A ridge regression, scaled so that the median frontal gets 1 and the median lateral 0."""
    vectors = np.concatenate([frontals, laterals])
    targets = (np.arange(len(vectors)) < len(frontals))[:, None]
    weights = fit_ridge(vectors, targets, np.zeros(len(vectors), int), [1.0]).weights[:, 0]
    high, low = np.median(frontals @ weights), np.median(laterals @ weights)
    return np.append(weights, -low) / max(high - low, 1e-6)


def training_sample(data: PreparedData) -> np.ndarray:
    training = np.flatnonzero([study.split == "train" for study in data.studies])
    return np.random.default_rng(0).permutation(training)[:_SAMPLED_STUDIES]


def give_view_finder(run: Run, data: PreparedData) -> None:
    if not (run.has("views") or run.has("familiarity")):
        # Sorted by content, so that the order in which a study lists its images changes nothing.
        found = {
            key: (_small(image), name)
            for index in training_sample(data)
            for key, image, name in zip(data.keys[index], data.pixels(index), _names(data, index), strict=True)
        }
        images, names = zip(*(found[key] for key in sorted(found)), strict=True)
        run.write("views", ViewFinder.fit(images, names).to_arrays())


def frontal_first(run: Run, data: PreparedData, config: DataConfig, cache: Path) -> PreparedData:
    """The studies with the images that the model sees, in its order. Every host must call it."""
    if config.as_listed:
        return data
    finder, own, most = ViewFinder.of(run), data.kept.tolist(), config.max_views

    def judged(index: int) -> list[Verdict]:
        names = _names(data, index)
        if len(names) == 1 and (kind := kind_of(names[0])) != UNKNOWN:  # there is nothing to choose
            return [Verdict(0, kind)]
        return list(map(finder.judge, data.kept_pixels(index), names))

    def choose() -> dict[str, Any]:
        places, views = np.full((2, len(own), most), -1, np.int32)
        for row, verdicts in enumerate(in_threads(judged, own, _THREADS, "Telling the views", "studies")):
            for column, place in enumerate(in_order(verdicts)[:most]):
                places[row, column], views[row, column] = place, _VIEWS.index(verdicts[place].view)
        return {"places": places, "views": views}

    listed = [(b"".join(data.keys[index]).hex(), data.studies[index].views) for index in own]
    key = fingerprint(_VERSION, checksum(finder.to_arrays()), listed, most)
    chosen = cached_tree(cache / "heads" / f"{key}.safetensors", choose)
    rows = zip(chosen["places"].tolist(), chosen["views"].tolist(), strict=True)
    kept = [[(place, _VIEWS[view]) for place, view in zip(*row, strict=True) if place >= 0] for row in rows]
    choices = data.shares.merged(data.studies, kept)
    if lacking := sum(choice[0][1] != FRONTAL for choice in choices) * finder.needs_frontal:
        _logger.info("Studies with no upright frontal view: %d. They are used, but predict would refuse them.", lacking)
    return data.with_images(choices)


def _names(data: PreparedData, index: int) -> tuple[str, ...]:
    study = data.studies[index]
    return study.views or ("",) * len(study.images)
