"""A lexicon as JSON, for an export. Its comments are lost, and its digest is kept."""

import json
import tomllib
from typing import Any

from cmas_jax.text.lexicon import Lexicon


def lexicon_to_json(lexicon: Lexicon) -> dict[str, Any]:
    return tomllib.loads(lexicon.source)


def lexicon_from_json(content: dict[str, Any], origin: str) -> Lexicon:
    """By way of TOML, which a run that starts from the export stores."""
    return Lexicon.parse("\n".join(_pairs(content)) + "\n", origin)


def _pairs(table: dict[str, Any]) -> list[str]:
    return [f"{_toml(key)} = {_toml(value)}" for key, value in table.items()]


def _toml(value: Any) -> str:
    return f"{{{', '.join(_pairs(value))}}}" if isinstance(value, dict) else json.dumps(value, ensure_ascii=False)
