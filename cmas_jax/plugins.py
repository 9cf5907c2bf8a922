"""Models, backbones, rewards and metrics are found by name, whether they are ours or a plug-in's.

Only the user chooses what is imported. A run names its plug-ins' modules for an error message, and for nothing else.
"""

import dataclasses
import functools
import importlib
import importlib.metadata
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

from cmas_jax.errors import InputError

T = TypeVar("T")
V = TypeVar("V")

Options = tuple[tuple[str, Any], ...]  # as a config section holds them: (("NAME.OPTION", value), ...)

OPTION_FIELDS: dict[str, dataclasses.Field[Any]] = {}  # by "SECTION.NAME.OPTION"

_PLAIN_FIELD = {"meaning": "", "choices": (), "low": None, "high": None, "may_change": False}


@dataclasses.dataclass(frozen=True)
class _Entry:
    value: Any
    options: type | None
    module: str


_ENTRIES: dict[str, _Entry] = {}  # by "SECTION.NAME", as is the next
_NAMED_BY_RUNS: dict[str, str] = {}


@dataclasses.dataclass
class Registry(Generic[T]):
    """One kind of thing. The options of its member NAME are the config fields `section.NAME.*`."""

    section: str
    schema: type  # that section's dataclass, whose field `options` holds them
    packages: tuple[str, ...] = ()  # every module under them is imported, so that our own members register

    def register(self, name: str, options: type | None = None) -> Callable[[V], V]:
        """A decorator. `options` is a dataclass whose fields default to a number, text, True or False."""

        def add(value: V) -> V:
            key, module = f"{self.section}.{name}", getattr(value, "__module__", "")
            if options and (not re.fullmatch(r"[a-z]\w*", name) or name in self.schema.__annotations__):
                raise InputError(f"{module}: config.{key} cannot hold options. Register it under another name.")
            if key in _ENTRIES and _ENTRIES[key].module != module:  # a config file is read more than once
                raise InputError(f"{_ENTRIES[key].module} and {module} both register {name!r}. Rename one of them.")
            fields = {f"{key}.{own.name}": _option(own, key) for own in dataclasses.fields(options)} if options else {}
            for stale in [known for known in OPTION_FIELDS if known.startswith(f"{key}.")]:
                del OPTION_FIELDS[stale]
            OPTION_FIELDS.update(fields)
            _ENTRIES[key] = _Entry(value, options, module)
            return value

        return add

    def names(self) -> list[str]:
        for package in self.packages:
            _import_package(package)
        load_plugins()
        return sorted(key.partition(".")[2] for key in _ENTRIES if key.startswith(f"{self.section}."))

    def find(self, name: str) -> T:
        """What `config.SECTION.name` names."""
        if name not in (names := self.names()):
            fault = f"config.{self.section}.name is {name!r}, but must be one of {', '.join(names)}."
            raise InputError(f"{fault} {_how_to_get(f'{self.section}.{name}')}")
        return _ENTRIES[f"{self.section}.{name}"].value

    def bound(self, name: str, given: Options) -> functools.partial[Any]:
        """A registered function, with its argument `options` filled in if it has any."""
        function, options = cast(Callable[..., Any], self.find(name)), options_of(self.section, name, given)
        return functools.partial(function, **({} if options is None else {"options": options}))


def options_of(section: str, name: str, given: Options) -> Any:
    """An instance of a registered member's dataclass of options, or None if it has none."""
    key = f"{section}.{name}"
    own = {option.removeprefix(f"{name}."): value for option, value in given if option.startswith(f"{name}.")}
    if unknown := [option for option in own if f"{key}.{option}" not in OPTION_FIELDS]:
        raise InputError(f"config.{key}.{unknown[0]} is not an option in this version of {_ENTRIES[key].module}.")
    options = _ENTRIES[key].options
    return options(**own) if options else None


def load_plugins(modules: Sequence[str] = ()) -> None:
    """Imports the entry points of the group `cmas_jax.plugins`, and then these modules."""
    for module in (*_installed(), *modules):
        try:
            importlib.import_module(module)
        except Exception as error:  # the user's own code, which can fail in any way
            absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
            hint = " Give a module's name, and install it or put its folder on PYTHONPATH." if absent else ""
            raise InputError(
                f"The plug-in {module} cannot be imported ({type(error).__name__}: {error}).{hint}"
            ) from error


def modules_of(keys: Iterable[str]) -> dict[str, str]:
    """For a run's record: the module of each "SECTION.NAME" that is not ours."""
    known = _NAMED_BY_RUNS | {key: entry.module for key, entry in _ENTRIES.items()}
    return {key: known[key] for key in keys if key in known and not known[key].startswith("cmas_jax.")}


def note_modules(recorded: Mapping[str, str]) -> None:
    """Takes a run's record, so that an error can say which plug-in is missing."""
    _NAMED_BY_RUNS.update({key: str(module) for key, module in recorded.items()})


def _how_to_get(key: str) -> str:
    """For a "SECTION.NAME" that is not registered."""
    if (module := _NAMED_BY_RUNS.get(key)) is None:
        return "If a plug-in adds it, install that or pass --plugin MODULE."
    if module == "__main__" or not re.fullmatch(r"\w+(\.\w+)*", module):
        return "The run's own script or config file defined it. Move it into a module, and pass --plugin MODULE."
    return f"The run says that the module {module} adds it. If you trust that, install it or pass --plugin {module}."


def _option(field: dataclasses.Field[Any], key: str) -> Any:
    default: Any = field.default
    if type(default) not in (bool, int, float, str):
        raise InputError(f"config.{key}.{field.name} needs a default that is a number, text, True or False.")
    default = float(default) if field.type in (float, "float") else default
    return dataclasses.field(default=default, metadata=_PLAIN_FIELD | dict(field.metadata))


@functools.cache
def _installed() -> list[str]:
    return sorted(entry.module for entry in importlib.metadata.entry_points(group="cmas_jax.plugins"))


@functools.cache
def _import_package(name: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        importlib.import_module(module.name)
