"""The reader: each finding's probability, side, zone and map, from a study's frozen features."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import expit

from cmas_jax.best.finder import Weights, find
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.errors import InputError
from cmas_jax.metrics.calibration import PRECISIONS
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel.mesh import in_true_float32
from cmas_jax.text.places import ZONES

FORMAT_VERSION = 1
GRID = 4  # the ridge regression and the writers see each view as this many cells a side
WRITER_SHAPE = (GRID**2, 64)


class Projection(NamedTuple):
    mean: Float[np.ndarray, " channels"]
    components: Float[np.ndarray, "channels components"]


class Evidence(NamedTuple):
    """A study before calibration. Its mode is 0 with one view, and 1 with more."""

    ridge: Float[np.ndarray, "batch modes classes"]
    score: Float[np.ndarray, "batch classes"]
    sides: Float[np.ndarray, "batch classes 3"]
    zones: Float[np.ndarray, "batch classes 3"]


class Decisions(NamedTuple):
    """From evidence to statements. All of it is fitted to studies that the weights had not seen."""

    mix: Float[np.ndarray, "modes 3 classes"]  # the log-odds are these times the ridge's score, the finder's, and 1
    thresholds: Float[np.ndarray, " modes"]  # of the best F1
    dial: Float[np.ndarray, "modes precisions"]  # the threshold for each of PRECISIONS
    detectable: Bool[np.ndarray, " classes"]
    sided: Bool[np.ndarray, " classes"]  # whether reports usually give this finding a side
    zoned: Bool[np.ndarray, " classes"]
    sure: Float[np.ndarray, " 1"]  # the lean above which a side is named


class Seen(NamedTuple):
    probability: Float[np.ndarray, "batch classes"]
    place: Int[np.ndarray, "batch classes"]  # as in text.places
    mode: Int[np.ndarray, " batch"]
    cells: Float[np.ndarray, "batch views cells channels"]
    views: Bool[np.ndarray, "batch views"]


class Reader(NamedTuple):
    terms: Int[np.ndarray, " classes"]  # each class's place in the lexicon
    projection: Projection
    finders: Weights  # stacked
    ridge: Float[np.ndarray, "modes values classes"]
    decisions: Decisions

    def to_arrays(self) -> dict[str, Any]:
        parts = {"projection": self.projection._asdict(), "decisions": self.decisions._asdict()}
        return self._asdict() | parts | {"version": np.array(FORMAT_VERSION)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "Reader":
        if arrays.pop("version") != FORMAT_VERSION:
            raise InputError(f"The run's reader is not of format {FORMAT_VERSION}. Upgrade cmas-jax.")
        projection, decisions = Projection(**arrays.pop("projection")), Decisions(**arrays.pop("decisions"))
        return cls(projection=projection, decisions=decisions, **arrays)

    def look(self, inputs: Inputs) -> tuple[Seen, Float[np.ndarray, "batch classes positions"]]:
        """With each class's map over the first view, whose highest value is 1."""
        regions, cells = project(self.projection, inputs)
        evidence, maps = jax.device_get(weigh(self.finders, self.ridge, regions, cells, inputs.views))
        views = np.asarray(inputs.views)
        mode = (views.sum(1) > 1).astype(int)
        probability = probabilities(self.decisions.mix, evidence)[np.arange(len(mode)), mode]
        for_writers = np.asarray(cells[..., : WRITER_SHAPE[1]], np.float16)
        return Seen(probability, places(self.decisions, evidence), mode, for_writers, views), maps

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

    def inputs(self, seen: Seen, options: DecodeConfig, terms: int) -> Inputs:
        """What a model reads, for a lexicon of so many `terms`."""
        observed, chances = (np.zeros((len(seen.mode), terms), kind) for kind in (np.int32, np.float32))
        observed[:, self.terms], chances[:, self.terms] = seen.place * self.asserted(seen, options), seen.probability
        return Inputs(seen.cells, seen.views, observed=observed, chances=chances)  # type: ignore[arg-type]


@jax.jit
@in_true_float32
def project(projection: Projection, inputs: Inputs) -> tuple[Array, Float[Array, "batch views cells components"]]:
    """The first view's regions, and every view's cells. Those of an absent view are zero."""
    side = math.isqrt(inputs.features.shape[2])
    line = jax.image.resize(jnp.eye(side), (GRID, side), "linear")
    centred = inputs.features - projection.mean
    cells = jnp.kron(line, line) @ centred @ projection.components
    return centred[:, 0] @ projection.components, jnp.where(inputs.views[..., None, None], cells, 0)


def ridge_values(cells: Array, views: Array) -> Float[Array, "batch values"]:
    """The first view's cells, the mean of the other views', whether there are any, and 1."""
    others = views[:, 1:].sum(1)
    rest = cells[:, 1:].sum(1) / jnp.maximum(others, 1)[:, None, None]
    flags = jnp.stack([others > 0, jnp.ones_like(others)], -1)
    return jnp.concatenate([cells[:, 0].reshape(len(cells), -1), rest.reshape(len(cells), -1), flags], -1)


@jax.jit
@in_true_float32
def weigh(finders: Weights, ridge: Array, regions: Array, cells: Array, views: Array) -> tuple[Evidence, Array]:
    found = jax.lax.map(lambda weights: find(weights, regions.astype(jnp.float32)), finders)
    zones = found.shares[..., :2, :].sum((0, -2))
    by_mode = jnp.einsum("bv,mvc->bmc", ridge_values(cells, views), ridge)
    parts = by_mode, found.score.mean(0), jax.nn.softmax(found.sides.mean(0)), zones / zones.sum(-1, keepdims=True)
    maps = found.maps.mean(0).swapaxes(1, 2)
    return Evidence(*parts), maps / maps.max(-1, keepdims=True)  # type: ignore[arg-type]


def probabilities(mix: np.ndarray, evidence: Evidence) -> Float[np.ndarray, "batch modes classes"]:
    log_odds = mix[:, 0] * evidence.ridge + mix[:, 1] * evidence.score[:, None] + mix[:, 2]
    return expit(log_odds)


def lean(sides: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "..."]:
    """The chance of the likelier side, if the finding has but one."""
    return sides[..., :2].max(-1) / np.maximum(sides[..., :2].sum(-1), 1e-9)


def places(decisions: Decisions, evidence: Evidence) -> Int[np.ndarray, "batch classes"]:
    one_side = np.where(lean(evidence.sides) > decisions.sure, 1 + evidence.sides[..., :2].argmax(-1), 0)
    side = np.where(evidence.sides[..., 2] > 0.5, 3, one_side) * decisions.sided
    zone = (1 + evidence.zones.argmax(-1)) * (evidence.zones.max(-1) > 0.5) * decisions.zoned
    return (1 + side * len(ZONES) + zone).astype(np.int8)
