"""From `--config=FILE:PRESET` and its flags to one checked config."""

import inspect
import logging
import re
import runpy
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from cmas_jax.config.presets import PRESETS, over_presets
from cmas_jax.config.schema import Config
from cmas_jax.config.values import (
    FIELDS,
    OWN_FIELDS,
    Values,
    checked,
    differences,
    flatten,
    stored_config,
    to_config,
    to_values,
    under,
    without,
)
from cmas_jax.errors import InputError
from cmas_jax.io.files import absolute

_logger = logging.getLogger(__name__)

_PATHS = ("init_from", "data.path", "data.images", "data.split_file", "text.lexicon", "tuning.table", "tuning.images")
# What a release may retune in its presets and packaged configs, and what among that still tells one job from another.
_RECIPE = ("data.stored_size", "data.phantoms", "text", "backbone", "tuning", "model", "train", "reinforce", "decode")
_JOB = ("model.name", "train.objective")
_MOVED = {"best": "guided"}  # a packaged config whose job an earlier release did, and the one that does it now


def packaged_configs() -> dict[str, Path]:
    here = Path(__file__).parent
    folder = here / "packaged" if (here / "packaged").is_dir() else here.parents[1] / "configs"  # a wheel, or a clone
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def split_preset(named: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+):([\w,]*)", named)
    return (match[1], match[2]) if match else (named, "")


def _find(name: str) -> Path:
    path, packaged = Path(name).expanduser(), packaged_configs()
    if path.is_file():
        return path
    if path.stem in packaged and path.parent in (Path(), Path("configs")):
        return packaged[path.stem]
    raise InputError(f"{name}: no such config file. The packaged configs are {', '.join(packaged)}.")


def _read(path: Path, preset: str, start: Values | None = None) -> Values:
    """`start` replaces the values of presets, and yields to what the file itself assigns."""
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        takes_preset = inspect.signature(get_config).parameters or preset not in ("", "phantoms")
        start = ({} if takes_preset else PRESETS.get(preset, {})) | (start or {})
        with over_presets(start):
            return start | flatten((get_config(preset) if takes_preset else get_config()).to_dict())
    except InputError:
        raise
    except Exception as error:  # the user's own code, which can fail in any way
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = "it defines no get_config" if error.args == ("get_config",) else " ".join(str(error).split())
        raise InputError(f"{path}{f', line {lines[-1]}' if lines else ''}: {cause}") from error


def _names_data(values: Values) -> bool:
    return bool(values.get("data.path") or values.get("data.download"))


def _inherit(path: Path, preset: str, values: Values, flags: Values, parent: Values) -> Values:
    """The parent's model, text settings and data fill every field that neither the file nor a flag assigns."""
    data = ("data.stored_size", "data.pseudonymise") if _names_data(values) else ("data",)
    inherited = under(parent, "model", "backbone", "text", "decode", *data)
    del inherited["text.lexicon"]  # the parent holds its own copy
    merged = to_values(to_config(_read(path, preset, inherited) | flags))
    shaping = under(parent, "backbone", "model").items()
    fixed = {name: value for name, value in shaping if not FIELDS[name].metadata["may_change"]}
    if changed := differences(fixed, merged):
        raise InputError.listing(f"The weights of {values['init_from']} do not fit this config:", changed)
    return merged


def load_config(named: str, overrides: Mapping[str, object], config_of_run: Callable[[str], Config]) -> Config:
    """With neither data nor `init_from` named, the config file is read with the preset "phantoms" added."""
    name, preset = split_preset(named)
    path = _find(name)
    if path != Path(name).expanduser():
        _logger.info("Using the packaged config %s.", path.stem)
    assigned = _read(path, preset)  # first, as it may import the plug-ins whose options the flags set
    flags = {field: checked(field, value) for field, value in overrides.items()}
    values = to_values(to_config(assigned | flags))
    if values["init_from"]:
        values = _inherit(path, preset, values, flags, to_values(config_of_run(values["init_from"])))
    elif not _names_data(values):
        values |= _read(path, ",".join(filter(None, (preset, "phantoms")))) | flags
    return _consistent(to_config(values | {name: absolute(values[name]) for name in _PATHS if values[name]}))


def resumed_config(config: Config, named: str, overrides: Mapping[str, object], stored: Values | None) -> Config:
    """`config`, unless `stored` lacks fields, and so is the record of a run that an earlier release began.

    That release's presets and packaged configs gave other values, so only what the user chose counts as a change.
    """
    if stored is None or stored.keys() >= OWN_FIELDS.keys():
        return config
    values, then = to_values(config), to_values(stored_config(stored))
    chosen = without(values, *_RECIPE) | under(values, *_JOB, *_PATHS, *overrides)
    name, preset = split_preset(named)
    if (path := _find(name)).stem not in packaged_configs():  # a file of the user's own
        phantoms = "" if config.init_from or _names_data(values) else "phantoms"
        then |= under(_read(path, ",".join(filter(None, (preset, phantoms))), then), *_RECIPE)
    elif path.stem in _MOVED:
        earlier_job = under(_read(packaged_configs()[_MOVED[path.stem]], preset, {}), *_JOB)
        if earlier_job == under(then, *_JOB):
            chosen |= without(earlier_job, *overrides)
    return _consistent(to_config(then | chosen))


def _consistent(config: Config) -> Config:
    if faults := _contradictions(config):
        raise InputError.listing("The config contradicts itself:", faults)
    return config


def _contradictions(config: Config) -> list[str]:
    reinforces = config.train.objective == "reinforce"
    rules = {
        "reinforce.baseline 'leave_one_out' needs reinforce.rollouts of at least 2": reinforces
        and config.reinforce.baseline == "leave_one_out"
        and config.reinforce.rollouts < 2,
        "reinforce.entropy needs a reinforce.fault_penalty, or nonsense would earn the most": bool(
            config.reinforce.entropy
        )
        and not config.reinforce.fault_penalty,
        "decode.samples above 1 needs decode.method 'sample', or all would be the same": config.decode.samples > 1
        and config.decode.method != "sample",
        "tuning.labels 'chestxray14' and tuning.table need each other": bool(config.tuning.table)
        != (config.tuning.labels == "chestxray14"),
        "runtime.process_id must be below runtime.processes": config.runtime.process_id >= config.runtime.processes,
        "runtime.processes above 1 needs runtime.coordinator": config.runtime.processes > 1
        and not config.runtime.coordinator,
    }
    return [rule for rule, broken in rules.items() if broken]
