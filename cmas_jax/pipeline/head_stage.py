"""Gives a run its backbone's head: inherited, or fitted on the training split. Every seed gets the same."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.errors import InputError
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import Head, in_chunks, principal_components, summary
from cmas_jax.features.probe import Probe
from cmas_jax.io.files import fingerprint
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import read_tree, write_tree
from cmas_jax.text.labeller import Labeller

_logger = logging.getLogger(__name__)

_VERSION = 1
_MOST_STUDIES = 8_000  # of each split: the probe's memory grows with the square
_STUDIES_FOR_COMPONENTS = 256
_COMPONENT_SPREAD = 0.5  # beside the scores' 1, or their many values would drown the few scores


def fit_head(run: Run, data: PreparedData, frozen: FeatureCache, parent: Run | None, cache: Path) -> None:
    config = run.config.backbone
    if not config.head_components or run.has("head"):
        return
    if parent:  # its weights expect the same meaning in each channel
        run.write("head", parent.read("head"))
        return
    random = np.random.default_rng(0)
    splits = [
        random.permutation(np.flatnonzero([study.split == name for study in data.studies]))[:_MOST_STUDIES]
        for name in ("train", "validation")
    ]
    labels = [[_labels(data.studies[index], run.labeller) for index in split] for split in splits]
    images = [[b"".join(frozen.keys[index]).hex() for index in split] for split in splits]
    key = fingerprint(_VERSION, frozen.folder.name, images, labels, config.head_components, config.head_classes)
    shared = cache / "heads" / f"{key}.safetensors"
    try:
        arrays = read_tree(shared)
    except InputError:  # not there yet, or damaged
        _logger.info("Fitting the backbone's head on %d studies.", len(splits[0]))
        components = _components(frozen, splits[0][:_STUDIES_FOR_COMPONENTS], config.head_components)
        arrays = Head(*components, *_scores(frozen, splits, labels, config.head_classes))._asdict()
        write_tree(shared, arrays)
    run.write("head", arrays)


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
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and offsets of a ridge regression to the commonest labels, scaled so that each has a spread of 1."""
    counts = Counter(label for own in labels[0] for label in own)
    classes = sorted(counts, key=lambda label: (-counts[label], label))[:count]
    vectors, held_out = (
        np.concatenate([summary(frozen.read(chunk)) for chunk in in_chunks(split)])[: len(split)] for split in splits
    )
    if not classes:
        return np.zeros((vectors.shape[1], count), np.float32), np.zeros(count, np.float32)
    targets, wanted = (np.array([[name in own for name in classes] for own in split]) for split in labels)
    weights = Probe.fit(vectors, targets, held_out, wanted).weights
    weights = weights / ((vectors @ weights).std(0) + 1e-6)
    return _widened(weights, count), _widened(-vectors.mean(0) @ weights, count)


def _widened(array: np.ndarray, count: int) -> np.ndarray:
    """With zeros, so that a model's shapes follow from the config alone."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count - array.shape[-1])]).astype(np.float32)
