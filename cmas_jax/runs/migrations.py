"""Brings what earlier releases stored up to today's formats. No other code knows the past.

Everything here works on what has been read, so opening a run never rewrites it.
"""

from typing import Any

from cmas_jax.config.values import Values, flatten

RUN_FORMAT = 2

# Format 1 had these fields. They only steered training, so the weights that they gave need none of them.
_REMOVED_FIELDS = ()


def run_description(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of `run.json`, in a run or an export."""
    if stored["version"] == 1:
        return stored | {"version": 2, "config": _config_of_format_1(stored["config"])}
    return stored


def _config_of_format_1(values: Values) -> Values:
    """19d434a lacks the fields that ebb1b54 added. Their defaults are what it did."""
    return {name: value for name, value in ({"train.order": "numpy"} | values).items() if name not in _REMOVED_FIELDS}


def fits_unmarked(arrays: dict[str, Any], words: int) -> bool:
    """19d434a stored weights without their vocabulary's fingerprint. Its size is still a whole axis of some array."""
    return any(words in leaf.shape for leaf in flatten(arrays).values())
