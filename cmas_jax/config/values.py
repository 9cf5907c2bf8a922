"""A config as flat values, such as {"train.epochs": 30}: how flags name it and how a run stores it."""

import dataclasses
import difflib
import functools
import math
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cmas_jax.config.schema import Config
from cmas_jax.config.setting import Role, complaint, setting
from cmas_jax.errors import InputError
from cmas_jax.plugins import OPTION_FIELDS

Values = dict[str, Any]

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "True or False", int: "a whole number", float: "a finite number", str: "text"}


class _Fields(ChainMap[str, dataclasses.Field[Any]]):
    def __missing__(self, name: str) -> Any:
        """A stored run can hold the options of a plug-in that is not loaded."""
        return setting(None, "")


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any], Any]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        elif field.name == "options":
            yield from ((prefix + name, field, option) for name, option in value)
        else:
            yield prefix + field.name, field, value


OWN_FIELDS = {name: field for name, field, _ in _leaves(Config())}
FIELDS = _Fields(OPTION_FIELDS, OWN_FIELDS)  # with the options of every plug-in, as soon as it is loaded


def to_values(config: Config) -> Values:
    return {name: value for name, _, value in _leaves(config)}


def members(config: Config) -> list[str]:
    """The registered things that a config names, such as "model.cmas"."""
    rewards = re.findall(r"[a-z]\w*", re.sub(r"=[^,]*", "", config.reinforce.reward.lower()))
    names = {"model": config.model.name, "backbone": config.backbone.name, "reader": config.reader.name}
    return [*(f"{section}.{name}" for section, name in names.items() if name), *(f"reinforce.{r}" for r in rewards)]


def flatten(tree: Mapping[str, Any], joint: str = ".") -> Values:
    values: Values = {}
    for name, value in tree.items():
        within = flatten(value, joint).items() if isinstance(value, Mapping) else None
        values |= {name: value} if within is None else {name + joint + key: leaf for key, leaf in within}
    return values


def nested(values: Mapping[str, Any], joint: str = ".") -> dict[str, Any]:
    """Undoes `flatten`."""
    tree: dict[str, Any] = {}
    for name, value in values.items():
        *sections, last = name.split(joint)
        functools.reduce(lambda within, section: within.setdefault(section, {}), sections, tree)[last] = value
    return tree


def _field(name: str) -> dataclasses.Field[Any]:
    if name not in FIELDS:
        same_ending = [known for known in FIELDS if known.split(".")[-1] == name.split(".")[-1]]
        guesses = " or ".join(f"config.{g}" for g in same_ending or difflib.get_close_matches(name, FIELDS, 1))
        advice = f"Did you mean {guesses}? " if guesses else ""
        raise InputError(f"config.{name} is not a field. {advice}--help-all lists them all.")
    return FIELDS[name]


def checked(name: str, value: Any) -> Any:
    """The value in its field's type. Text is parsed, as a flag's value is."""
    field = _field(name)
    kind: type = type(field.default)
    # A sweep's values are often NumPy's, and a path is seldom a string.
    value = value.item() if isinstance(value, np.generic) else value
    parsed = value = os.fspath(value) if isinstance(value, os.PathLike) else value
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
    """Fields that are not named keep their defaults.

    Only metrics and the plug-ins that it names bring their options, so installing another changes no run.
    """
    config = Config()
    for name in filter(OWN_FIELDS.__contains__, values):
        config = _replaced(config, name.split("."), checked(name, values[name]))
    used = ("eval", *members(config))
    options = {name: field.default for name, field in OPTION_FIELDS.items()}
    for name, value in values.items():
        if name not in OWN_FIELDS:
            unloaded = _is_of_unloaded_plugin(name) and under({name: value}, *used) and type(value) in _KINDS
            options[name] = value if unloaded else checked(name, value)
    for name, value in sorted(under(options, *used).items()):
        section, _, option = name.partition(".")
        if not hasattr(getattr(config, section), "options"):
            raise InputError(f"config.{name} cannot be set, as config.{section} takes no options.")
        config = _replaced(config, [section, "options"], (*getattr(config, section).options, (option, value)))
    return config


def _is_of_unloaded_plugin(name: str) -> bool:
    return name.count(".") == 2 and not under(FIELDS, name.rpartition(".")[0])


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


def with_role(values: Mapping[str, Any], *roles: Role) -> Values:
    """A plug-in's option is defining unless it says otherwise, but a metric's changes no run."""

    def role_of(name: str) -> Role:
        return FIELDS[name].metadata.get("role", Role.DEFINING) if not name.startswith("eval.") else Role.INCIDENTAL

    return {name: value for name, value in values.items() if role_of(name) in roles}


def changed(values: Mapping[str, Any]) -> Values:
    """The fields that do not have their defaults."""
    return {name: value for name, value in values.items() if value != FIELDS[name].default}


def paths(values: Mapping[str, Any]) -> Values:
    """The fields that name a file or a folder."""
    return {name: value for name, value in values.items() if value and FIELDS[name].metadata.get("path")}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"config.{name} was {value!r} and is now {new.get(name)!r}"
        for name, value in old.items()
        if new.get(name) != value
    ]
