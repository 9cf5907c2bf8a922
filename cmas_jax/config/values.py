"""A config as flat values, such as {"train.epochs": 30}: how flags name it and how a run stores it."""

import dataclasses
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from cmas_jax.config.schema import Config
from cmas_jax.config.setting import complaint
from cmas_jax.errors import InputError

Values = dict[str, Any]

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "True or False", int: "a whole number", float: "a finite number", str: "text"}


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any], Any]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field, value


FIELDS = {name: field for name, field, _ in _leaves(Config())}


def to_values(config: Config) -> Values:
    return {name: value for name, _, value in _leaves(config)}


def flatten(nested: Mapping[str, Any]) -> Values:
    values: Values = {}
    for name, value in nested.items():
        values |= {f"{name}.{k}": v for k, v in flatten(value).items()} if isinstance(value, Mapping) else {name: value}
    return values


def _field(name: str) -> dataclasses.Field[Any]:
    if name not in FIELDS:
        same_ending = [known for known in FIELDS if known.split(".")[-1] == name.split(".")[-1]]
        guesses = " or ".join(f"config.{g}" for g in same_ending or difflib.get_close_matches(name, FIELDS, 1))
        advice = f"Did you mean {guesses}? " if guesses else ""
        raise InputError(f"config.{name} is not a field. {advice}--help lists them all.")
    return FIELDS[name]


def checked(name: str, value: Any) -> Any:
    """The value in its field's type. Text is parsed, as a flag's value is."""
    field = _field(name)
    kind: type = type(field.default)
    parsed = value
    try:
        if isinstance(value, str):
            parsed = _TRUTH[value.lower()] if kind is bool else kind(value)
        elif kind is float and type(value) is int:
            parsed = float(value)
    except (KeyError, ValueError):
        parsed = None
    wrong_kind = type(parsed) is not kind or (isinstance(parsed, float) and not math.isfinite(parsed))
    if fault := f"must be {_KINDS[kind]}" if wrong_kind else complaint(field, parsed):
        raise InputError(f"config.{name} is {value!r}, but {fault}.")
    return parsed


def to_config(values: Mapping[str, Any]) -> Config:
    """Fields that are not named keep their defaults."""
    config = Config()
    for name, value in values.items():
        config = _replaced(config, name.split("."), checked(name, value))
    return config


def _replaced(section: Any, path: list[str], value: Any) -> Any:
    head, *rest = path
    return dataclasses.replace(section, **{head: _replaced(getattr(section, head), rest, value) if rest else value})


def under(values: Mapping[str, Any], *prefixes: str) -> Values:
    """The fields with one of these names, and those in sections with one of these names."""
    return {name: value for name, value in values.items() if any(f"{name}.".startswith(f"{p}.") for p in prefixes)}


def without(values: Mapping[str, Any], *prefixes: str) -> Values:
    """All that `under` leaves."""
    named = under(values, *prefixes)
    return {name: value for name, value in values.items() if name not in named}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"config.{name} was {value!r} and is now {new[name]!r}" for name, value in old.items() if new[name] != value
    ]
