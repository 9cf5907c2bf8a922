"""The share of reports that are about as long as their references."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting
from cmas_jax.metrics.registry import register


@dataclass(frozen=True)
class LengthOptions:
    tolerance: float = setting(0.25, "how far a length may be off, as a share of the reference's", low=0)


@register("right_length", options=LengthOptions)
def right_length(predictions: list[str], references: list[str], options: LengthOptions) -> list[float]:
    pairs = zip(predictions, references, strict=True)
    return [float(abs(len(written) / len(wanted) - 1) <= options.tolerance) for written, wanted in pairs]
