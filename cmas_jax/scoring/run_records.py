"""What a run's folder says of its predictions: how they were trained, and how they were scored."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmas_jax.config.values import FIELDS, without
from cmas_jax.io import files
from cmas_jax.scoring.report_files import RUN_PREDICTIONS

_logger = logging.getLogger(__name__)

# These change no report. The data's fingerprint stands for its paths.
_INCIDENTAL = ("seed", "runtime", "eval", "data.path", "data.images", "data.split_file", "train.checkpoint_seconds")
_MOST_ANCESTORS = 16


def stored_scores(path: str, section: str, system: str = "model") -> dict[str, Any]:
    """One system's entry in metrics.json. Empty if `path` is no run, or has none."""
    match _record(path, "metrics.json").get(section):
        case dict(systems) if isinstance(systems.get(system), dict):
            return systems[system]
    return {}


def group_seeds(paths: Sequence[str]) -> list[list[int]]:
    """The places of runs that differ only in seed. Any other file, or a second run of one seed, stands alone."""
    groups: list[list[int]] = []
    settings, seeds = list(map(_settings, paths)), list(map(_seed, paths))
    for place, own in enumerate(settings):
        alike = (group for group in groups if own and settings[group[0]] == own)
        if group := next((group for group in alike if all(seeds[other] != seeds[place] for other in group)), None):
            group.append(place)
        else:
            groups.append([place])
    return groups


def warn_unless_seeds(name: str, paths: Sequence[str]) -> None:
    """For files that the user put in one row."""
    runs = [(path, own) for path in paths if (own := _settings(path))]
    for path, own in runs[1:]:
        first, settings = runs[0]
        if unlike := sorted(key for key in own.keys() | settings.keys() if own.get(key) != settings.get(key)):
            message = "The row %s takes %s and %s as seeds, but they differ in %s."
            _logger.warning(message, name, first, path, ", ".join(unlike))
    if len({_seed(path) for path, _ in runs}) < len(runs):
        _logger.warning("The row %s has two runs of one seed, so its spread is understated.", name)


def _record(path: str, name: str) -> dict[str, Any]:
    file = (Path(path).parent if Path(path).name == RUN_PREDICTIONS else Path(path)) / name
    content = files.read_json(file) if path and file.is_file() else {}
    return content if isinstance(content, dict) else {}


def _seed(path: str) -> str:
    match _record(path, "run.json"):
        case {"config": {"seed": seed}}:
            return str(seed)
    return ""


def _settings(path: str, ancestors: int = _MOST_ANCESTORS) -> dict[str, Any]:
    """Defaults are left out, as an older run lacks the later fields. Parents may differ in seed too."""
    match _record(path, "run.json"):
        case {"config": dict(config), "data_fingerprint": data} as run:
            values = without(config, *_INCIDENTAL) | {"runtime.dtype": config.get("runtime.dtype", "float32")}
            values = {name: value for name, value in values.items() if value != FIELDS[name].default}
            if ancestors and isinstance(parent := values.get("init_from"), str):
                values["init_from"] = _settings(parent, ancestors - 1) or parent
            return values | {"data": data, "earlier settings": run.get("earlier_settings")}
    return {}
