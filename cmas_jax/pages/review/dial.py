"""The one setting that trades findings found against findings invented, and a model that is quick to follow it."""

import copy
import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmas_jax.inference.predictor import Predictor
from cmas_jax.inference.reports import Report
from cmas_jax.models.interface import Inputs
from cmas_jax.runs.run import Run

_KEPT_PREDICTORS = 4  # each holds its weights


class Dial(NamedTuple):
    field: str  # of `decode`
    label: str
    low: float
    high: float
    step: float
    ends: tuple[str, str]
    note: str


_PRECISION = Dial(
    *("precision", "Target precision", 0.05, 0.95, 0.05, ("more findings", "fewer, surer findings")),
    "The share of asserted findings that should be right, as measured on held-out studies.",
)
_BIAS = Dial(
    *("abnormal_bias", "Bias towards findings", -4, 4, 0.5, ("fewer findings", "more findings")),
    "It moves only models that choose between a normal and an abnormal sentence.",
)
DIAL_FIELDS = (_PRECISION.field, _BIAS.field)


def dial_for(report: Report) -> Dial:
    return _PRECISION if report.get("observations") else _BIAS


class Dialled:
    """A run at any setting of its dial. The last study's features are kept, so the backbone runs once for a study."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._compiled = functools.lru_cache(_KEPT_PREDICTORS)(functools.partial(_Remembering, run, {}))

    def at(self, **decode: str) -> Predictor:
        # The precision only chooses what the writers are given, so all its settings share the compiled decoders.
        predictor = copy.copy(self._compiled(**{k: v for k, v in decode.items() if k != _PRECISION.field}))
        predictor.run = self._run.with_decoding(**decode)
        return predictor


class _Remembering(Predictor):
    def __init__(self, run: Run, last: dict[bytes, Inputs], /, **decode: object) -> None:
        super().__init__(run, **decode)
        self._last = last

    def _inputs(self, pixels: Sequence[Sequence[np.ndarray]]) -> Inputs:
        (views,) = pixels
        if (key := hashlib.sha256(np.stack(views).tobytes()).digest()) not in self._last:
            self._last.clear()
            self._last[key] = super()._inputs(pixels)
        return self._last[key]
