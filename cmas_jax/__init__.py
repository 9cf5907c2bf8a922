"""Chest X-ray report generation in JAX. Research software, not for patient care."""

import importlib
from typing import TYPE_CHECKING, Any

from cmas_jax.errors import InputError

if TYPE_CHECKING:
    from cmas_jax.api import load, train
    from cmas_jax.scoring.compare import compare
    from cmas_jax.scoring.label import label
    from cmas_jax.scoring.score import score
    from cmas_jax.sharing.tables import to_frame

__all__ = ["InputError", "compare", "label", "load", "score", "to_frame", "train"]

# Each is imported when it is first used, so that importing the package costs nothing.
_HOMES = {
    "train": "api",
    "load": "api",
    "to_frame": "sharing.tables",
    "score": "scoring.score",
    "compare": "scoring.compare",
    "label": "scoring.label",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"cmas_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
