"""A weighted mix of metrics, as a config names it."""

import math
from collections.abc import Sequence

from cmas_jax.errors import InputError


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
