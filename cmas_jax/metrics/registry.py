"""Metrics by name: those that plug-ins add, and the weighted mixes that a config names.

A plug-in's metric is a function, or a class whose instances are. A class is instantiated at start-up, so it can fail
early. Every one that is loaded is scored, with an interval, beside our own.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Protocol

import numpy as np

from cmas_jax.config.schema import EvalConfig
from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure
from cmas_jax.plugins import Options, Registry

# From predictions and references to a number for each study, whose mean is the score. Any other score is a Measure.
MetricFunction = Callable[..., Sequence[float] | np.ndarray | Measure]

_METRICS = Registry[MetricFunction]("eval", EvalConfig)

register, metric_names = _METRICS.register, _METRICS.names


class Classifier(Protocol):
    """Labels reports with CheXpert's classes, in place of our labeller."""

    name: str

    def classes(self, texts: Sequence[str], uncertain: str) -> Sequence[Collection[str]]: ...


@dataclass(frozen=True)
class Metric:
    name: str
    signature: str
    function: MetricFunction
    classifier: Classifier | None = None

    def measure(self, predictions: Sequence[str], references: Sequence[str]) -> Measure:
        given = self.function(list(predictions), list(references))
        values = given.statistics if isinstance(given, Measure) else np.asarray(given, float)
        rank = 2 if isinstance(given, Measure) else 1
        if values.ndim != rank or len(values) != len(references) or not np.isfinite(values).all():
            raise InputError(f"The metric {self.name} must give a finite number for each of {len(references)} studies.")
        return given if isinstance(given, Measure) else Measure.mean(self.name, values)


def loaded_metrics(options: Options = ()) -> list[Metric]:
    metrics = []
    for name in metric_names():
        function = _METRICS.bound(name, options)
        own = asdict(function.keywords["options"]) if function.keywords else {}
        signature = "-".join([name, *(f"{key}={value}" for key, value in own.items())])
        if isinstance(function.func, type):
            metric = function()
            version = f"-version={metric.version}" if hasattr(metric, "version") else ""
            metrics.append(Metric(name, signature + version, metric, getattr(metric, "classifier", None)))
        else:
            metrics.append(Metric(name, signature, function))
    return metrics


def mix_weights(mix: str, names: Sequence[str], what: str, otherwise: str = "") -> dict[str, float]:
    """Reads "cider" or "cider=1,bleu4=0.5". Names of weight 0 are left out."""
    weights: dict[str, float] = {}
    for part in mix.lower().split(","):
        name, equals, number = (piece.strip() for piece in part.partition("="))
        try:
            weight = float(number) if equals else 1.0
        except ValueError:
            weight = math.nan
        if name not in names or name in weights or not 0 <= weight < math.inf:
            raise InputError(
                f"{what} {mix!r}: cannot use {part.strip()!r}. Give one of {', '.join(names)}; "
                f'or each at most once with a weight of 0 or more, as in "cider=1,bleu4=0.5"{otherwise}.'
            )
        weights[name] = weight
    if not any(weights.values()):
        raise InputError(f"{what} {mix!r}: every weight is 0. Raise one{otherwise}.")
    return {name: weight for name, weight in weights.items() if weight}
