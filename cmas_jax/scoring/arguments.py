"""The checks that a command's parser makes, for those who call from Python."""

import os
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

from cmas_jax.errors import InputError

# The path of a file or a run, or what a JSON file of reports would hold: texts, objects, or texts by id.
Reports = str | os.PathLike[str] | Iterable[str] | Iterable[Mapping[str, Any]] | Mapping[str, str]


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}.")


def path_of(given: object) -> str | None:
    """None for what is no path. A lone string is always a path, so that a mistyped one is never read as a report."""
    if not isinstance(given, str | os.PathLike):
        return None
    path = os.fspath(given)
    if isinstance(given, str) and " " in path and not os.path.lexists(path):
        raise InputError(f"{path[:200]}: no such file or folder. From Python, texts go in a list.")
    return path


def items_of(given: object, name: str, kinds: tuple[type, ...] = (str,)) -> list[Any]:
    # A set has no order, and a table would give the names of its columns.
    if not isinstance(given, Iterable) or isinstance(given, Set | Mapping | bytes) or getattr(given, "ndim", 1) != 1:
        raise InputError(f"The {name} are a {type(given).__name__}. Give a list of texts, or the path of a file.")
    items = list(given)
    for place, item in enumerate(items):
        if not isinstance(item, kinds):
            raise InputError(f"{name}[{place}] is {item!r:.60}, which is no text. An empty report is ''.")
    return items
