"""The one setting that trades findings found against findings invented."""

from typing import NamedTuple

from cmas_jax.inference.reports import Report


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
    "The share of asserted findings that should be right, as measured on validation data.",
)
_BIAS = Dial(
    *("abnormal_bias", "Bias towards findings", -4, 4, 0.5, ("fewer findings", "more findings")),
    "It moves only models that choose between a normal and an abnormal sentence.",
)
DIALS = {dial.field: dial for dial in (_PRECISION, _BIAS)}


def dial_for(report: Report) -> Dial:
    return _PRECISION if report.get("observations") else _BIAS
