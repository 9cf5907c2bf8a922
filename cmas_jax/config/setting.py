"""How a config field states its default, its meaning and its check.

ml_collections checks only a value's type. The tests of config mistakes also ask for its range and its choices.
"""

import dataclasses
from typing import Any, TypeVar

T = TypeVar("T")


def setting(
    default: T,
    meaning: str,
    *,
    choices: tuple[T, ...] = (),
    low: float | None = None,
    high: float | None = None,
    may_change: bool = False,
) -> T:
    """A dataclass field. `low` and `high` are inclusive.

    A run with `init_from` must keep its parent's model and backbone fields, but for those that `may_change`.
    """
    checks = {"choices": choices, "low": low, "high": high}
    return dataclasses.field(default=default, metadata={"meaning": meaning, **checks, "may_change": may_change})


def complaint(field: dataclasses.Field[Any], value: Any) -> str | None:
    """What is wrong with a value, if anything."""
    choices, low, high = (field.metadata[key] for key in ("choices", "low", "high"))
    if choices and value not in choices:
        return f"must be one of {', '.join(map(repr, choices))}"
    if low is not None and not value >= low:
        return f"must be at least {low}"
    if high is not None and not value <= high:
        return f"must be at most {high}"
    return None
