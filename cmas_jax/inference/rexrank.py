"""The JSON of the ReXrank leaderboard: an object of studies by id, which comes back with a `model_prediction` each."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cmas_jax.data.study import SECTIONS, Archive, Study
from cmas_jax.io.tables import read_text
from cmas_jax.text.sections import tidy

LAYOUT = "ReXrank"

_IMAGE_KEYS = ("image_path", "key_image_path")
_INDICATION = re.compile(r"Indication:(.*?)(?:Comparison:|$)", re.DOTALL | re.IGNORECASE)


def read_rexrank(path: Path, images: Path) -> Archive | None:
    """None if the file is in another format."""
    if not (entries := _entries(path)):
        return None
    archive = Archive(LAYOUT)
    for name, entry in entries.items():
        if (study := _study(name, entry, images)).images:
            archive.studies.append(study)
        else:
            archive.skip(replace(study, origin=f"{path}, {name!r}"), "lists no image", broken=True)
    return archive


def filled(path: Path, reports: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """The file's content, with the reports. A study that has none gets an empty prediction, so that it still counts."""
    texts = {
        report["id"]: " ".join(f"{section.capitalize()}: {report[section]}" for section in SECTIONS if report[section])
        for report in reports
    }
    return {name: entry | {"model_prediction": texts.get(name, "")} for name, entry in _entries(path).items()}


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    try:
        content = json.loads(read_text(path)) if path.suffix.lower() == ".json" else None
    except (ValueError, RecursionError):  # JSON Lines, or damaged, as the other readers will say
        return {}
    if not (isinstance(content, dict) and all(isinstance(entry, dict) for entry in content.values())):
        return {}
    return content if any(entry.keys() & _IMAGE_KEYS for entry in content.values()) else {}


def _study(name: str, entry: dict[str, Any], folder: Path) -> Study:
    listed, key = _texts(entry.get("image_path")), _texts(entry.get("key_image_path"))
    views = _texts(entry.get("frontal_lateral"))
    view_of = dict(zip(listed, views, strict=True)) if len(views) == len(listed) else {}
    names = list(dict.fromkeys(key + listed))
    context = " ".join(_texts(entry.get("context")))
    indication = (stated[1] if (stated := _INDICATION.search(context)) else context).strip()
    return Study(
        id=name,
        patient="",
        images=tuple(_located(image, folder) for image in names),
        views=tuple(view_of.get(image, "") for image in names),
        indication="" if indication.rstrip(".") == "nan" else tidy(indication),  # how pandas writes none
    )


def _located(name: str, folder: Path) -> str:
    """ReXrank's paths lie under its image folder, even those that begin with a slash."""
    under = folder / name.lstrip("/")
    return name if name.startswith("/") and Path(name).is_file() and not under.is_file() else str(under)


def _texts(value: object) -> list[str]:
    """A missing value may be null or NaN."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]
