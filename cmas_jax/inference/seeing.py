"""From frozen features to what a model reads: through the reader, through the head, or as they are."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cmas_jax.best.reader import WRITER_SHAPE, Reader, Seen
from cmas_jax.config.schema import BackboneConfig, DecodeConfig
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import PLACE_CHANNELS, Head, in_chunks
from cmas_jax.inference.decoder import take_rows
from cmas_jax.io.progress import progress
from cmas_jax.models.interface import Inputs
from cmas_jax.runs.run import Run
from cmas_jax.text.places import PLACES


def model_feature_shape(config: BackboneConfig, frozen: tuple[int, int]) -> tuple[int, int]:
    """What a model reads, given the frozen backbone's positions and channels."""
    if config.reader:
        return WRITER_SHAPE
    channels = config.head_components + config.head_classes + PLACE_CHANNELS
    return frozen[0], channels if config.head_components else frozen[1]


def reader_of(run: Run) -> Reader | None:
    return Reader.from_arrays(run.read("reader")) if run.config.backbone.reader else None


class Sight(NamedTuple):
    inputs: Inputs  # what the model reads
    seen: Seen | None = None  # with a reader
    maps: np.ndarray | None = None


class Seeing:
    """What lies between a run's frozen features and its writers."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.head = Head(**run.read("head")) if run.config.backbone.head_components else None
        self.reader = reader_of(run)

    def look(self, frozen: Inputs) -> Sight:
        if self.reader:
            seen, maps = self.reader.look(frozen)
            return Sight(self.reader.inputs(seen, self.run.config.decode, len(self.run.lexicon.terms)), seen, maps)
        return Sight(self.head(frozen) if self.head else frozen)

    def add_observations(self, reports: Sequence[dict[str, Any]], sight: Sight) -> None:
        """What the reader saw, if there is one, as the JSON that `predict` prints."""
        if self.reader and sight.seen and sight.maps is not None:
            _add_observations(reports, self.run, self.reader, sight.seen, sight.maps)


class SeenArchive:
    """`Seeing.look` for every study of an archive, done once: what the writers need is a hundredth of the features."""

    def __init__(self, seeing: Seeing, frozen: FeatureCache) -> None:
        self._reader, self._terms = seeing.reader, len(seeing.run.lexicon.terms)
        self._features = seeing.head.cached(frozen) if seeing.head else frozen
        self.seen = _seen_in(frozen, seeing.reader) if seeing.reader else None

    @property
    def asks_other_hosts(self) -> bool:
        return not self.seen and self._features.is_pooled

    def inputs(self, studies: np.ndarray, options: DecodeConfig) -> Inputs:
        if not (self._reader and self.seen):
            return self._features.read(studies)
        return self._reader.inputs(Seen(*(take_rows(part, studies) for part in self.seen)), options, self._terms)


def _seen_in(frozen: FeatureCache, reader: Reader) -> Seen:
    parts, count = [], len(frozen.keys)
    with progress("Reading", count, "studies") as report:
        for chunk in in_chunks(np.arange(count)):
            parts.append(reader.look(frozen.read(chunk))[0])
            report(chunk.max() + 1)
    return Seen(*(np.concatenate(own)[:count] for own in zip(*parts, strict=True)))


def _add_observations(
    reports: Sequence[dict[str, Any]], run: Run, reader: Reader, seen: Seen, maps: np.ndarray
) -> None:
    """Likeliest first. `asserted` is true of the Findings as they stand, which may be the user's."""
    terms, side = [run.lexicon.terms[index] for index in reader.terms], math.isqrt(maps.shape[-1])
    for row, report in enumerate(reports):
        stated, report["observations"] = run.labeller.label(report["findings"]).terms, []
        for n in np.argsort(-seen.probability[row], kind="stable"):
            grid, place = maps[row, n].reshape(side, side).astype(float), PLACES[seen.place[row, n] - 1]
            observation = {
                "term": terms[n],
                "probability": round(float(seen.probability[row, n]), 4),
                "asserted": terms[n] in stated,
                "side": place[0],
                "zone": place[1],
                "peak": peak_of(grid),
            }
            details = {"map": grid.round(3).tolist()} if "candidates" in report else {}
            report["observations"].append(observation | details)


def peak_of(grid: np.ndarray) -> list[float]:
    """The middle of the highest region, as shares of the width and the height."""
    down, across = divmod(int(grid.argmax()), len(grid))
    return [round((across + 0.5) / len(grid), 4), round((down + 0.5) / len(grid), 4)]
