"""The backbone's head: a last layer that is solved exactly on the training split, and then frozen.

Raw features are mostly what all images have in common, and say nothing of where a region is. The head gives each
region its standardised principal components, its place and its view, and the whole study's verdict on each finding.

A writer that learns from the probe's verdicts, most of which are wrong, learns to ignore them. So it is taught with
the reference's findings in their place, and meets the probe's only when it writes.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.probe import Moments, Probe, label_table, standard_scale
from cmas_jax.io.files import fingerprint, key_of
from cmas_jax.metrics.calibration import best_f1
from cmas_jax.models.interface import Inputs
from cmas_jax.runs import migrations
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import cached_tree
from cmas_jax.text.labeller import Labeller

_logger = logging.getLogger(__name__)

_CACHE_VERSION = 6
_STUDIES_IN_A_PART = 8_000  # so many summaries are held at once, and so many validation studies are used
_STUDIES_FOR_COMPONENTS = 256
_COMPONENT_SPREAD = 0.5
_PRESENT = 6.0  # the verdict on a finding that is there. Few are, so it must stand out among the components
_DOUBT = 1 / 16  # of a score's spread. Verdicts turn sharply, as a writer takes even a faint one for a finding
_FLOOR = 3 / 8  # of the best F1. Half of it suits the commonest findings, and few others would ever reach that
_NORMALS_LET_THROUGH = 0.15  # each finding alone is seldom false, but among so many, one often is
PLACE_CHANNELS = 3  # down, across, and whether the view is the study's first
_STUDIES_AT_ONCE = 32


def _places(positions: int) -> Float[np.ndarray, "2 positions"]:
    line = np.linspace(-1.5, 1.5, math.isqrt(positions), dtype=np.float32)
    return np.stack(np.meshgrid(line, line, indexing="ij")).reshape(2, -1)


@jax.jit
def summary(inputs: Inputs) -> Float[Array, "batch 5*channels"]:
    """Each channel's mean over a study, and how it leans: down, across, and toward the edges in each direction."""
    places = _places(inputs.features.shape[2])
    edges = np.abs(places) - np.abs(places).mean()
    shapes = np.concatenate([np.ones_like(places[:1]), places, 2 * edges]) / places.shape[1]
    shares = inputs.views / jnp.maximum(inputs.views.sum(1, keepdims=True), 1)
    pooled = jnp.einsum("bv,sp,bvpc->bsc", shares, shapes, inputs.features.astype(jnp.float32), precision="highest")
    return pooled.reshape(len(pooled), -1)


class Head(NamedTuple):
    mean: Float[np.ndarray, " channels"]
    components: Float[np.ndarray, "channels components"]
    weights: Float[np.ndarray, "5*channels classes"]
    offsets: Float[np.ndarray, " classes"]
    names: UInt8[np.ndarray, " bytes"]  # of the classes, one on each line. A class without one keeps its plain score
    gate: Float[np.ndarray, " 5*channels"]  # scores whether a study has any finding. No verdict is higher than that
    gate_offset: Float[np.ndarray, " 1"]

    @classmethod
    def of(cls, run: Run) -> "Head":
        return cls(**migrations.head_arrays(run.read("head")))

    @property
    def classes(self) -> list[str]:
        return self.names.tobytes().decode().splitlines()

    def __call__(self, inputs: Inputs) -> Inputs:
        named = np.arange(len(self.offsets)) < len(self.classes)
        return inputs._replace(features=np.asarray(_features(self, named, inputs)))  # type: ignore[arg-type]

    def taught(self, inputs: Inputs, studies: Sequence[Study], labeller: Labeller) -> Inputs:
        """The head's own output for these studies, with what their reports assert in place of its verdicts."""
        features, first = np.array(inputs.features), self.components.shape[1]
        truth = _PRESENT * label_table((_labels(study, labeller) for study in studies), self.classes)
        features[..., first : first + truth.shape[1]] = (inputs.views[..., None] * truth[:, None])[:, :, None]
        return inputs._replace(features=features)  # type: ignore[arg-type]

    def cached(self, frozen: FeatureCache) -> FeatureCache:
        """A view's features depend on all of its study's views, so its key does too."""

        def compute(images: Sequence[tuple[int, int]]) -> np.ndarray:
            own, views = np.array(images).T
            studies, rows = np.unique(own, return_inverse=True)
            parts = [self(frozen.read(chunk)).features for chunk in in_chunks(studies)]
            return np.concatenate(parts)[rows, views]

        digest = key_of(b"".join(np.ascontiguousarray(part).tobytes() for part in self)).hex()
        folder = frozen.folder.with_name(fingerprint(_CACHE_VERSION, frozen.folder.name, digest))
        keys = [[key_of(b"".join([bytes([view]), *own])) for view in range(len(own))] for own in frozen.keys]
        channels = self.components.shape[1] + len(self.offsets) + PLACE_CHANNELS
        return FeatureCache(folder, keys, (frozen.shape[0], channels)).filled(compute)


def in_chunks(studies: np.ndarray) -> np.ndarray:
    """Of one size, which is compiled once. The last is padded."""
    return np.pad(studies, (0, -len(studies) % _STUDIES_AT_ONCE), constant_values=-1).reshape(-1, _STUDIES_AT_ONCE)


def principal_components(
    read: Callable[[np.ndarray], Inputs], studies: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The regions' mean, what projects them on their leading components once standardised, and their variances."""
    moments = Moments()
    for batch in map(read, in_chunks(studies)):
        moments.add(np.asarray(batch.features[batch.views]).reshape(-1, batch.features.shape[-1]))
    mean, covariance = moments.mean, moments.products / moments.count
    scale = standard_scale(np.sqrt(np.diag(covariance)))
    variances, directions = (
        part[..., ::-1][..., :count] for part in np.linalg.eigh(covariance / np.outer(scale, scale))
    )
    return mean, directions / scale[:, None], variances


@jax.jit
def _features(head: Head, named: Array, inputs: Inputs) -> Array:
    batch, views, positions, _ = inputs.features.shape
    pooled = summary(inputs)
    scores = jnp.dot(pooled, head.weights, precision="highest") + head.offsets
    abnormal = jnp.dot(pooled, head.gate, precision="highest") + head.gate_offset
    verdicts = _PRESENT * jax.nn.sigmoid(jnp.minimum(scores, abnormal[:, None]))
    parts = (
        jnp.dot(inputs.features - head.mean, head.components, precision="highest"),
        jnp.where(named, verdicts, scores)[:, None, None],
        _places(positions).T,
        np.where(np.arange(views) == 0, 1, -1)[:, None, None],
    )
    joined = jnp.concatenate([jnp.broadcast_to(p, (batch, views, positions, p.shape[-1])) for p in parts], -1)
    return jnp.where(inputs.views[..., None, None], joined, 0).astype(jnp.float16)


def fit_head(run: Run, data: PreparedData, frozen: FeatureCache, parent: Run | None, cache: Path) -> None:
    """Gives a run its head: inherited, or fitted on the training split. Every seed gets the same."""
    config = run.config.backbone
    if not config.head_components or run.has("head"):
        return
    if parent:  # its weights expect the same meaning in each channel
        run.write("head", parent.read("head"))
        return
    random = np.random.default_rng(0)
    splits = [
        random.permutation(np.flatnonzero([s.split == name and s.labelled is None for s in data.studies]))[:most]
        for name, most in (("train", None), ("validation", _STUDIES_IN_A_PART))
    ]
    labels = [[_labels(data.studies[index], run.labeller) for index in split] for split in splits]
    images = [[b"".join(frozen.keys[index]).hex() for index in split] for split in splits]
    key = fingerprint(_CACHE_VERSION, frozen.folder.name, images, labels, config.head_components, config.head_classes)

    def fit() -> dict[str, np.ndarray]:
        _logger.info("Fitting the backbone's head on %d studies.", len(splits[0]))
        components = _components(frozen, splits[0][:_STUDIES_FOR_COMPONENTS], config.head_components)
        return Head(*components, *_scores(frozen, splits, labels, config.head_classes))._asdict()

    run.write("head", cached_tree(cache / "heads" / f"{key}.safetensors", fit))


def _labels(study: Study, labeller: Labeller) -> list[str]:
    """Each term that a report asserts, and again with its side if it has one."""
    mentions = [mention for name in SECTIONS for mention in labeller.all_mentions(study.text(name), name)]
    return sorted({m.term for m in mentions} | {f"{m.term}/{m.side}" for m in mentions if m.side})


def _components(frozen: FeatureCache, studies: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    mean, directions, variances = principal_components(frozen.read, studies, count)
    projection = directions * _COMPONENT_SPREAD / np.sqrt(variances.mean() + 1e-12)
    return mean, _widened(projection, count)


def _scores(
    frozen: FeatureCache, splits: Sequence[np.ndarray], labels: Sequence[list[list[str]]], count: int
) -> tuple[np.ndarray, ...]:
    """A ridge regression to the commonest labels and to having any, in the order of `Head`'s fields."""
    counts = Counter(label for own in labels[0] for label in own)
    classes = sorted(counts, key=lambda label: (-counts[label], label))[:count]
    names = np.frombuffer("\n".join(classes).encode(), np.uint8)
    if not classes:
        weights = np.zeros((5 * frozen.shape[1], count), np.float32)
        return weights, np.zeros(count, np.float32), names, np.zeros(len(weights), np.float32), np.zeros(1, np.float32)
    training, validation = splits
    targets, wanted = (np.column_stack([label_table(split, classes), list(map(bool, split))]) for split in labels)

    def summaries(studies: np.ndarray) -> np.ndarray:
        return np.concatenate([summary(frozen.read(chunk)) for chunk in in_chunks(studies)])[: len(studies)]

    parts = [slice(start, start + _STUDIES_IN_A_PART) for start in range(0, len(training), _STUDIES_IN_A_PART)]
    first, held_out = summaries(training[parts[0]]), summaries(validation)
    rest = ((summaries(training[part]), targets[part]) for part in parts[1:]) if parts[1:] else None
    probe = Probe.fit(first, targets[parts[0]], held_out, wanted, rest)
    scale = 1 / (_DOUBT * ((first @ probe.weights).std(0) + 1e-6))
    weights, chances = probe.weights * scale, held_out @ probe.weights + probe.offsets
    offsets = (probe.offsets - _thresholds(chances, wanted)) * scale
    gate = weights[:, -1].astype(np.float32), offsets[-1:].astype(np.float32)
    return _widened(weights[:, :-1], count), _widened(offsets[:-1], count), names, *gate


def _thresholds(
    chances: Float[np.ndarray, "studies classes"], wanted: Bool[np.ndarray, "studies classes"]
) -> Float[np.ndarray, " classes"]:
    """The last class is the gate, which few normal studies pass. Among the studies that do, a finding is asserted only
    where that is worth the risk, and no more often than the references assert it."""
    findings, abnormal, normal = chances[:, :-1], chances[:, -1], ~wanted[:, -1]
    gate = np.quantile(abnormal[normal], 1 - _NORMALS_LET_THROUGH) if normal.any() else -1
    floor = _FLOOR * best_f1(findings.ravel(), wanted[:, :-1].ravel())
    ends = findings.max(0) + findings.std(0), np.zeros(findings.shape[1])  # for a finding of no study, and one of all
    ranked = -np.sort(-np.vstack([findings * (abnormal > gate)[:, None], *ends]), 0)
    counts = wanted[:, :-1].sum(0)
    return np.append(np.maximum(floor, np.take_along_axis(ranked, np.stack([counts, counts + 1]), 0).mean(0)), gate)


def _widened(array: np.ndarray, count: int) -> np.ndarray:
    """With zeros, so that a model's shapes follow from the config alone."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count - array.shape[-1])]).astype(np.float32)
