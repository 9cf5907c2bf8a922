"""From frozen features to what a model reads: through the reader, through the head, or as they are."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from cmas_jax.best.outside import OutsideReader, Pixels
from cmas_jax.best.policy import inputs_of
from cmas_jax.best.reader import WRITER_SHAPE, Evidence, Indications, Reader, Seen
from cmas_jax.best.statements import BuiltInSentences
from cmas_jax.config.schema import BackboneConfig, DecodeConfig
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import Study
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import PLACE_CHANNELS, Head, in_chunks
from cmas_jax.inference.decoder import take_rows, with_indications
from cmas_jax.io.progress import tracked
from cmas_jax.metrics.tags import tag_name
from cmas_jax.models.interface import Inputs
from cmas_jax.runs.run import Run
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.labeller import Labeller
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
        self.head = Head.of(run) if run.config.backbone.head_components else None
        self.reader = reader_of(run)
        self._outside = self.reader and OutsideReader(run.config, [run.lexicon.terms[n] for n in self.reader.terms])

    def look(self, frozen: Inputs, studies: Sequence[Study], pixels: Callable[[int], Pixels]) -> Sight:
        """`frozen` has the indications, if the run reads them. Only the user's own reader needs the other two."""
        if not self.reader:
            return Sight(self.head(frozen) if self.head else frozen)
        evidence, maps = self.weigh(frozen, studies, pixels)
        return self.judge(evidence, frozen.indication, self.run.config.decode)._replace(maps=maps)

    def weigh(
        self, frozen: Inputs, studies: Sequence[Study], pixels: Callable[[int], Pixels]
    ) -> tuple[Evidence, np.ndarray]:
        """Rows past the studies are padding, and are dropped."""
        assert self.reader and self._outside
        evidence, maps = jax.tree.map(lambda part: part[: len(studies)], self.reader.weigh(frozen))
        outside = self._outside.required(self._outside.log_odds(studies, pixels), self.reader.uses_outside, studies)
        return evidence._replace(outside=outside), maps

    def judge(self, evidence: Evidence, indication: Indications, options: DecodeConfig) -> Sight:
        assert self.reader
        seen = self.reader.judge(evidence, indication)
        inputs = inputs_of(self.reader, seen, options, self.run.lexicon.terms, self.run.config.model.hedges)
        return Sight(inputs._replace(indication=indication), seen)  # type: ignore[arg-type]

    def listed_findings(self, inputs: Inputs) -> list[str]:
        """The Findings of a run that has learned from labels alone, and so has no writers."""
        return BuiltInSentences(self.run.lexicon).findings(inputs)

    def add_observations(self, reports: Sequence[dict[str, Any]], sight: Sight) -> None:
        """What the reader saw, if there is one, as the JSON that `predict` prints."""
        if self.reader and sight.seen and sight.maps is not None:
            _add_observations(reports, self.run, self.reader, sight.seen, sight.maps, self._stated)

    @functools.cached_property
    def _labellers(self) -> tuple[Contradictions, Labeller]:
        return Contradictions(self.run.lexicon), Labeller(self.run.lexicon, uncertain="absent")

    def _stated(self, findings: str) -> dict[str, str]:
        """What the text says of each class of the reader, by any of its terms. The strongest statement counts."""
        finder, certain = self._labellers
        said = {
            "denied": finder.ruled_out(findings, "findings"),
            "possibly": finder.labeller.label(findings).terms,
            "plainly": certain.label(findings).terms,
        }
        return {tag_name(term): strength for strength, terms in said.items() for term in terms}


class SeenArchive:
    """`Seeing.look` for every study of an archive, done once: what the writers need is a hundredth of the features."""

    def __init__(self, seeing: Seeing, data: PreparedData, frozen: FeatureCache) -> None:
        self._seeing, self._data = seeing, data
        self._features = seeing.head.cached(frozen) if seeing.head else frozen
        self._evidence = self._weighed(frozen) if seeing.reader else None

    @property
    def asks_other_hosts(self) -> bool:
        return not self._evidence and self._features.is_pooled

    @functools.cached_property
    def seen(self) -> Seen | None:
        """By the reader, if there is one."""
        if not self._evidence:
            return None
        count, options = len(self._data.studies), self._seeing.run.config.decode
        return _joined([self.look(rows, rows, options).seen for rows in in_chunks(np.arange(count))], count)

    def look(self, studies: np.ndarray, images: np.ndarray, options: DecodeConfig) -> Sight:
        """At the `images` of some studies, with the indications of `studies`. A negative study is padding."""
        texts = [self._data.studies[index].indication if index >= 0 else "" for index in studies]
        if not self._evidence:
            return Sight(with_indications(self._features.read(images), texts, self._seeing.run))
        evidence = Evidence(*(take_rows(part, images) for part in self._evidence))
        indication = with_indications(Inputs(evidence.cells, evidence.views), texts, self._seeing.run).indication  # type: ignore[arg-type]
        return self._seeing.judge(evidence, indication, options)

    def _weighed(self, frozen: FeatureCache) -> Evidence:
        def weighed(rows: np.ndarray) -> Evidence:
            studies = [self._data.studies[index] for index in rows if index >= 0]
            return self._seeing.weigh(frozen.read(rows), studies, lambda n: list(self._data.pixels(rows[n])))[0]

        count = len(self._data.studies)
        return _joined(list(map(weighed, tracked("Reading", list(in_chunks(np.arange(count))), "batches"))), count)


def _joined(parts: Sequence[Any], count: int) -> Any:
    return jax.tree.map(lambda *own: np.concatenate(own)[:count], *parts)


def _add_observations(
    reports: Sequence[dict[str, Any]],
    run: Run,
    reader: Reader,
    seen: Seen,
    maps: np.ndarray,
    read: Callable[[str], dict[str, str]],
) -> None:
    """Likeliest first. `stated` and `asserted` are true of the Findings as they stand, which may be the user's."""
    terms, side = [run.lexicon.terms[index] for index in reader.terms], math.isqrt(maps.shape[-1])
    for row, report in enumerate(reports):
        stated, report["observations"] = read(report["findings"]), []
        report["abnormal_probability"] = round(float(seen.abnormal[row]), 4)
        for n in np.argsort(-seen.probability[row], kind="stable"):
            grid, place = maps[row, n].reshape(side, side).astype(float), PLACES[seen.place[row, n] - 1]
            observation = {
                "term": terms[n],
                "probability": round(float(seen.probability[row, n]), 4),
                "stated": stated.get(tag_name(terms[n])),
                "asserted": stated.get(tag_name(terms[n])) in ("plainly", "possibly"),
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
