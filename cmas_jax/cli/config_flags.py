"""Config fields as flags of a `cmas-jax` command."""

import argparse
import dataclasses
from collections.abc import Collection
from typing import Any

from cmas_jax.config.setting import complaint
from cmas_jax.config.values import FIELDS, under
from cmas_jax.errors import InputError
from cmas_jax.plugins import OPTION_FIELDS

_WITHOUT_FLAG = ("path", "download", "phantoms")


def _fields(section: str) -> list[dataclasses.Field[Any]]:
    return [field for field in under(FIELDS, section).values() if field.name not in _WITHOUT_FLAG]


def _flag(field: dataclasses.Field[Any]) -> str:
    return f"--{field.name.replace('_', '-')}"


def add_section_flags(parser: argparse.ArgumentParser, section: str, without: Collection[str] = ()) -> None:
    """`data.max_views` becomes `--max-views`."""
    group = parser.add_argument_group(f"as --config.{section}.* in training")
    for field in _fields(section):
        meaning = field.metadata["meaning"].replace("%", "%%")
        if field.name in without:
            continue
        if isinstance(field.default, bool):
            group.add_argument(_flag(field), action="store_true", default=None, help=meaning)
        else:
            meaning += f" (default: {field.default})" if field.default != "" else ""
            group.add_argument(_flag(field), type=type(field.default), help=meaning)


def section_values(args: argparse.Namespace, section: str) -> dict[str, Any]:
    """Those that were given."""
    values = {}
    for field in _fields(section):
        if (value := getattr(args, field.name, None)) is not None:
            if fault := complaint(field, value):
                raise InputError(f"{_flag(field)} {fault}.")
            values[field.name] = value
    return values


def add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("decoding, in place of the run's own settings")
    for name, field in under(FIELDS, "decode").items():
        choices = f" ({', '.join(map(str, field.metadata['choices']))})" if field.metadata["choices"] else ""
        meaning = (field.metadata["meaning"] + choices).replace("%", "%%")
        group.add_argument(f"--config.{name}", metavar="VALUE", help=meaning)


def add_metric_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("options of metric plug-ins")
    for name, field in under(OPTION_FIELDS, "eval").items():
        meaning = f"{field.metadata['meaning']} (default: {field.default})".replace("%", "%%")
        bare = {"nargs": "?", "const": "True"} if isinstance(field.default, bool) else {}
        group.add_argument(f"--config.{name}", metavar="VALUE", help=meaning, **bare)  # type: ignore[arg-type]


def decoding_values(args: argparse.Namespace) -> dict[str, str]:
    """Those that were given, for `Run.with_decoding`."""
    return _given(args, "config.decode.")


def metric_values(args: argparse.Namespace) -> dict[str, str]:
    """Those that were given, by "NAME.OPTION"."""
    return _given(args, "config.eval.")


def _given(args: argparse.Namespace, prefix: str) -> dict[str, str]:
    given = {name: value for name, value in vars(args).items() if value is not None}
    return {name.removeprefix(prefix): value for name, value in given.items() if name.startswith(prefix)}
