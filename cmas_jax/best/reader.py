"""The reader: each finding's probability, side, zone and map, from a study's frozen features.

It has two parts. A linear one sees a coarse grid of every view, and the finder sees each region of the first view.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import expit, logit

from cmas_jax.best.finder import Weights, find
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.errors import InputError
from cmas_jax.metrics.calibration import PRECISIONS
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel.mesh import in_true_float32
from cmas_jax.runs import migrations
from cmas_jax.text.places import ZONES
from cmas_jax.text.vocabulary import SPECIAL_TOKENS

GRID = 4  # the linear part and the writers see each view as this many cells a side
WRITER_SHAPE = (GRID**2, 64)

Indications = Int[np.ndarray | Array, "batch length"] | None  # their tokens, if the run reads them


class Projection(NamedTuple):
    mean: Float[np.ndarray, " channels"]
    components: Float[np.ndarray, "channels components"]


class Evidence(NamedTuple):
    """A study before calibration. Its mode is 0 with one view, and 1 with more."""

    linear: Float[np.ndarray, "batch modes classes"]
    score: Float[np.ndarray, "batch classes"]  # the finder's
    outside: Float[np.ndarray, "batch classes"]  # the log-odds of the user's own reader, or 0
    sides: Float[np.ndarray, "batch classes 3"]
    zones: Float[np.ndarray, "batch classes 3"]
    cells: Float[np.ndarray, "batch views cells channels"]  # what the writers read
    views: Bool[np.ndarray, "batch views"]


class Decisions(NamedTuple):
    """From evidence to statements. All of it is fitted to studies that the weights had not seen."""

    mix: Float[np.ndarray, "modes 4 classes"]  # the log-odds are these times `linear`, `score`, `outside` and 1
    abnormal: Float[np.ndarray, " 2"]  # the log-odds of any finding are these times `abnormality_values`
    both: Float[np.ndarray, " 3"]  # and those of a finding's being bilateral, these times `bilateral_values`
    thresholds: Float[np.ndarray, " modes"]  # of the best F1
    dial: Float[np.ndarray, "modes precisions"]  # the threshold for each of PRECISIONS
    detectable: Bool[np.ndarray, " classes"]
    sided: Bool[np.ndarray, " classes"]  # whether reports usually give this finding a side
    zoned: Bool[np.ndarray, " classes"]
    sure: Float[np.ndarray, " 1"]  # the lean above which a side is named
    prevalence: Float[np.ndarray, " classes"]  # the mean probability


class Seen(NamedTuple):
    probability: Float[np.ndarray, "batch classes"]
    abnormal: Float[np.ndarray, " batch"]  # the probability of any finding
    place: Int[np.ndarray, "batch classes"]  # as in text.places
    mode: Int[np.ndarray, " batch"]
    cells: Float[np.ndarray, "batch views cells channels"]
    views: Bool[np.ndarray, "batch views"]


class Reader(NamedTuple):
    terms: Int[np.ndarray, " classes"]  # each class's place in the lexicon
    projection: Projection
    finders: Weights  # stacked
    linear: Float[np.ndarray, "modes values classes"]
    words: Float[np.ndarray, "modes vocabulary classes"]  # what each word of the indication adds; it may have none
    decisions: Decisions

    def to_arrays(self) -> dict[str, Any]:
        parts = {"projection": self.projection._asdict(), "decisions": self.decisions._asdict()}
        return self._asdict() | parts | {"version": np.array(migrations.READER_FORMAT)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "Reader":
        arrays = migrations.reader_arrays(arrays)
        if arrays.pop("version") != migrations.READER_FORMAT:
            raise InputError(f"The run's reader is not of format {migrations.READER_FORMAT}. Upgrade cmas-jax.")
        projection, decisions = Projection(**arrays.pop("projection")), Decisions(**arrays.pop("decisions"))
        return cls(projection=projection, decisions=decisions, **arrays)

    def weigh(self, inputs: Inputs) -> tuple[Evidence, Float[np.ndarray, "batch classes positions"]]:
        """What the images show, with each class's map over the first view, whose highest value is 1."""
        return jax.device_get(weigh(self.projection, self.finders, self.linear, Inputs(*inputs[:2])))

    @property
    def uses_outside(self) -> Bool[np.ndarray, " classes"]:
        return np.asarray(self.decisions.mix[:, 2].any(0))

    def log_odds(self, evidence: Evidence, indication: Indications) -> Float[np.ndarray, "batch modes classes"]:
        if indication is not None and self.words.size:
            evidence = evidence._replace(linear=evidence.linear + word_scores(self.words, indication))
        return log_odds(self.decisions.mix, evidence)

    def judge(self, evidence: Evidence, indication: Indications = None) -> Seen:
        mode = (evidence.views.sum(1) > 1).astype(int)
        probability = expit(self.log_odds(evidence, indication))[np.arange(len(mode)), mode]
        abnormal = expit(abnormality_values(probability) @ self.decisions.abnormal)
        place = places(self.decisions, evidence, probability)
        return Seen(probability, abnormal, place, mode, evidence.cells, evidence.views)

    def asserted(self, seen: Seen, options: DecodeConfig) -> Bool[np.ndarray, "batch classes"]:
        if options.precision:
            thresholds = self.decisions.dial[seen.mode, np.searchsorted(PRECISIONS, options.precision - 1e-6), None]
        else:
            thresholds = self.decisions.thresholds[seen.mode, None]
        odds = math.exp(np.clip(options.of_section("findings").abnormal_bias, -50, 50))
        above = odds * seen.probability * (1 - thresholds) > thresholds * (1 - seen.probability)
        return above & self.decisions.detectable

    def aimed_precision(self, views: int, options: DecodeConfig) -> float:
        """`decode.precision`, or where that is 0, the precision at which the threshold of the best F1 stands."""
        mode = int(views > 1)
        place = np.searchsorted(self.decisions.dial[mode], self.decisions.thresholds[mode], "right") - 1
        return options.precision or round(float(PRECISIONS[max(place, 0)]), 2)


def project(projection: Projection, inputs: Inputs) -> tuple[Array, Float[Array, "batch views cells components"]]:
    """The first view's regions, and every view's cells. Those of an absent view are zero."""
    side = math.isqrt(inputs.features.shape[2])
    line = jax.image.resize(jnp.eye(side), (GRID, side), "linear")
    centred = inputs.features - projection.mean
    cells = jnp.kron(line, line) @ centred @ projection.components
    return centred[:, 0] @ projection.components, jnp.where(inputs.views[..., None, None], cells, 0)


def linear_values(cells: Array, views: Array) -> Float[Array, "batch values"]:
    """The first view's cells, the mean of the other views', whether there are any, and 1."""
    others = views[:, 1:].sum(1)
    rest = cells[:, 1:].sum(1) / jnp.maximum(others, 1)[:, None, None]
    flags = jnp.stack([others > 0, jnp.ones_like(others)], -1)
    return jnp.concatenate([cells[:, 0].reshape(len(cells), -1), rest.reshape(len(cells), -1), flags], -1)


def word_scores(words: Any, indication: Any) -> Any:
    """[batch, modes, classes], in NumPy or in JAX. A word that came after the reader was fitted adds nothing."""
    known = (indication >= len(SPECIAL_TOKENS)) & (indication < words.shape[1])
    return (words[:, indication * known] * known[..., None]).sum(2).swapaxes(0, 1)


@jax.jit
@in_true_float32
def weigh(
    projection: Projection,
    finders: Weights,
    linear: Array,
    inputs: Inputs,
    shares: Float[Array, "batch finders"] | None = None,
) -> tuple[Evidence, Array]:
    """Each finder counts by its share, and by default all count alike."""
    regions, cells = project(projection, inputs)
    each = jax.lax.map(lambda weights: find(weights, regions), finders)
    shares = jnp.full(each.score.shape[1::-1], 1 / len(each.score)) if shares is None else shares
    found = jax.tree.map(lambda part: jnp.einsum("bf,fb...->b...", shares, part), each)
    zones, maps = found.shares[..., :2, :].sum(-2), found.maps.swapaxes(1, 2)
    evidence = Evidence(
        jnp.einsum("bv,mvc->bmc", linear_values(cells, inputs.views), linear),  # type: ignore[arg-type]
        found.score,
        jnp.zeros_like(found.score),  # type: ignore[arg-type]
        jax.nn.softmax(found.sides),  # type: ignore[arg-type]
        zones / zones.sum(-1, keepdims=True),
        cells[..., : WRITER_SHAPE[1]].astype(jnp.float16),  # type: ignore[arg-type]
        inputs.views,  # type: ignore[arg-type]
    )
    return evidence, maps / maps.max(-1, keepdims=True)


def log_odds(mix: np.ndarray, evidence: Evidence) -> Float[np.ndarray, "batch modes classes"]:
    others = mix[:, 1] * evidence.score[:, None] + mix[:, 2] * evidence.outside[:, None]
    return mix[:, 0] * evidence.linear + others + mix[:, 3]


def safe_logit(probability: np.ndarray) -> np.ndarray:
    return logit(np.clip(probability, 1e-6, 1 - 1e-6))


def abnormality_values(probability: Float[np.ndarray, "batch classes"]) -> Float[np.ndarray, "batch 2"]:
    """The log of the number of findings to expect, and 1."""
    return np.stack([np.log(probability.sum(1) + 1e-6), np.ones(len(probability))], -1)


def bilateral_values(sides: Float[np.ndarray, "... 3"], probability: np.ndarray) -> Float[np.ndarray, "... 3"]:
    """The finder's log-odds of both sides, the finding's own, as a marked one is more often bilateral, and 1."""
    return np.stack([safe_logit(sides[..., 2]), safe_logit(probability), np.ones_like(probability)], -1)


def lean(sides: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "..."]:
    """The chance of the likelier side, if the finding has but one."""
    return sides[..., :2].max(-1) / np.maximum(sides[..., :2].sum(-1), 1e-9)


def places(decisions: Decisions, evidence: Evidence, probability: np.ndarray) -> Int[np.ndarray, "batch classes"]:
    one_side = np.where(lean(evidence.sides) > decisions.sure, 1 + evidence.sides[..., :2].argmax(-1), 0)
    side = np.where(bilateral_values(evidence.sides, probability) @ decisions.both > 0, 3, one_side) * decisions.sided
    zone = (1 + evidence.zones.argmax(-1)) * (evidence.zones.max(-1) > 0.5) * decisions.zoned
    return (1 + side * len(ZONES) + zone).astype(np.int8)
