"""How a config field states its default, its meaning, its check and whether it may change."""

import dataclasses
import enum
from typing import Any, TypeVar

T = TypeVar("T")


class Role(enum.Enum):
    """What another value of a field means for a run."""

    DEFINING = enum.auto()  # it is another run, so a run that has begun refuses it
    RATE = enum.auto()  # it is another run, but one that has begun takes it for the steps to come, and records that
    EXTENT = enum.auto()  # it is the same run, trained longer or decoded otherwise; the change is recorded
    INCIDENTAL = enum.auto()  # no weight depends on it, but for rounding, so each command sets it anew
    LOCAL = enum.auto()  # it says where things lie, and may differ between hosts. Files are compared by content


def setting(
    default: T,
    meaning: str,
    *,
    choices: tuple[T, ...] = (),
    low: float | None = None,
    high: float | None = None,
    may_change: bool = False,
    role: Role = Role.DEFINING,
    path: bool = False,
) -> T:
    """A dataclass field. `low` and `high` are inclusive, and a `path` is made absolute.

    A run with `init_from` must keep its parent's model and backbone fields, but for those that `may_change`.
    """
    checks = {"choices": choices, "low": low, "high": high}
    uses = {"may_change": may_change, "role": role, "path": path}
    return dataclasses.field(default=default, metadata={"meaning": meaning, **checks, **uses})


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
