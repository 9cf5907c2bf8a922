"""From `--config=FILE:PRESET` and its flags to one checked config."""

import functools
import inspect
import logging
import re
import runpy
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from cmas_jax.config.presets import PRESETS, over_presets
from cmas_jax.config.schema import Config
from cmas_jax.config.setting import Role
from cmas_jax.config.values import (
    FIELDS,
    OWN_FIELDS,
    Values,
    changed,
    checked,
    differences,
    flatten,
    paths,
    to_config,
    to_values,
    under,
    with_role,
    without,
)
from cmas_jax.errors import InputError
from cmas_jax.io.files import absolute

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_logger = logging.getLogger(__name__)

# A named encoder's own files set these, unless the user does.
FROM_ENCODER = ("backbone.name", "backbone.image_size", "backbone.frozen_layers", "data.stored_size", "data.crop")

Given: TypeAlias = "str | ConfigDict | Config"  # what --config takes, or an object


class _Read(Protocol):
    def __call__(self, preset: str, start: Values | None = None) -> Values:
        """A config's values. `start` replaces those of presets, and yields to what the config itself assigns."""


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


def is_packaged(given: Given) -> bool:
    if not isinstance(given, str):
        return False
    path = _find(split_preset(given)[0])
    return path.stem in packaged_configs() and path.read_bytes() == packaged_configs()[path.stem].read_bytes()


def _reader(given: Given) -> tuple[_Read, str]:
    """With the presets that were named."""
    if isinstance(given, str):
        name, preset = split_preset(given)
        return functools.partial(_read_file, _find(name)), preset
    if not (isinstance(given, Config) or hasattr(given, "to_dict")):
        raise InputError(f"The config is a {type(given).__name__}. Give a name, a file, or what default_config gives.")
    values = to_values(given) if isinstance(given, Config) else flatten(given.to_dict())
    # An object cannot tell which fields were assigned, so those that have their defaults count as untouched.
    return (lambda preset, start=None: values | (start or {}) | changed(values)), ""


def _read_file(path: Path, preset: str, start: Values | None = None) -> Values:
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


def _with_phantoms(preset: str, values: Values) -> str:
    """With neither data nor a parent run named, the preset "phantoms" is added."""
    return preset if values["init_from"] or _names_data(values) else ",".join(filter(None, (preset, "phantoms")))


def load_config(
    given: Given, overrides: Mapping[str, object], config_of_run: Callable[[str], Config], stored: Config | None = None
) -> Config:
    """`stored` is the config of the run that is to go on, if one has begun."""
    read, preset = _reader(given)
    assigned = read(preset)  # first, as it may import the plug-ins whose options the flags set
    flags = {field: checked(field, value) for field, value in overrides.items()}
    recipe = f"{Path(split_preset(given)[0]).stem}:{preset}".rstrip(":") if isinstance(given, str) else ""
    values = to_values(to_config(assigned | flags))
    if stored and recipe and _began_with(stored, recipe, values):
        values = _resume(read, preset, flags, to_values(stored), is_packaged(given))
    elif values["init_from"]:
        values = _inherit(
            read, preset, values, flags, to_values(config_of_run(values["init_from"])), is_packaged(given)
        )
    elif not _names_data(values):
        values |= read(_with_phantoms(preset, values)) | flags
    located = {name: absolute(path) for name, path in paths(values).items()}
    return consistent(to_config(values | located | {"recipe": recipe}))


def _began_with(stored: Config, recipe: str, values: Values) -> bool:
    """A run that names no recipe is known by its model and its objective."""
    if stored.recipe:
        return stored.recipe == recipe
    same_model = stored.init_from or stored.model.name == values["model.name"]
    return bool(same_model) and stored.train.objective == values["train.objective"]


def _resume(read: _Read, preset: str, flags: Values, stored: Values, packaged: bool) -> Values:
    """The stored config, under the flags. A config file of the user's own counts as flags do."""
    kept = with_role(stored, Role.DEFINING, Role.RATE, Role.EXTENT) | paths(stored)
    preset = _with_phantoms(preset, stored)
    asked = read(preset) | flags
    values = (asked | kept if packaged else read(preset, kept)) | flags
    inherited = (
        ("model", "backbone", "reader", "text", "decode", "data")
        if stored["init_from"]
        else ("backbone.weights", *FROM_ENCODER)
    )
    if own := [
        f"{k}={values[k]!r}" for k, v in without(asked, *inherited).items() if k in OWN_FIELDS and values[k] != v
    ]:
        _logger.warning("The run goes on with its stored %s. For other settings, name a new --workdir.", ", ".join(own))
    return values


def _inherit(read: _Read, preset: str, values: Values, flags: Values, parent: Values, packaged: bool) -> Values:
    """The parent's model, text settings and data fill every field that neither the file nor a flag assigns.

    A packaged config only says which model it is for, and takes that model's sizes and backbone from the parent.
    """
    data = ("data.stored_size", "data.crop", "data.pseudonymise") if _names_data(values) else ("data",)
    inherited = under(parent, "model", "backbone", "reader", "text", "decode", *data)
    # The parent holds its own copy of the lexicon, and its table of probabilities is of its own studies.
    inherited = without(inherited, "text.lexicon", *["decode.probabilities"] * _names_data(values))
    own = ("model.name", "model.impression_inputs", *["model.classifier_labels"] * ("tags" in preset.split(",")))
    sizes = without(under(inherited, "model", "backbone", "text"), *own)
    merged = to_values(to_config(read(preset, inherited) | (sizes if packaged else {}) | flags))
    shaping = under(parent, "backbone", "model").items()
    fixed = {name: value for name, value in shaping if not FIELDS[name].metadata["may_change"]}
    if changes := differences(fixed, merged):
        raise InputError.listing(f"The weights of {values['init_from']} do not fit this config:", changes)
    return merged


def chosen_values(given: Given, overrides: Mapping[str, object], config: Config) -> Values:
    """What the user has set, by a flag or in a config of their own, as against what a preset brought."""
    read, preset = _reader(given)
    assigned = {} if is_packaged(given) else read(_with_phantoms(preset, to_values(config)))
    own = {name: v for name, v in assigned.items() if all(values.get(name) != v for values in PRESETS.values())}
    return changed(own | {name: checked(name, value) for name, value in overrides.items()})


def without_flags(given: Given, overrides: Mapping[str, object], config: Config) -> Config:
    """`config`, as it would be with the config file's own values in place of the flags'."""
    read, preset = _reader(given)
    values = to_values(config)
    return to_config(values | under(read(_with_phantoms(preset, values)), *overrides))


def consistent(config: Config) -> Config:
    reinforce, runtime = config.reinforce, config.runtime
    rules = {
        "reinforce.baseline 'leave_one_out' needs reinforce.rollouts of at least 2": (
            config.train.objective == "reinforce" and reinforce.baseline == "leave_one_out" and reinforce.rollouts < 2
        ),
        "tuning.labels 'chestxray14' and tuning.table need each other": (
            bool(config.tuning.table) != (config.tuning.labels == "chestxray14")
        ),
        "runtime.process_id must be below runtime.processes": runtime.process_id >= runtime.processes,
        "runtime.processes above 1 needs runtime.coordinator": runtime.processes > 1 and not runtime.coordinator,
    }
    if faults := [rule for rule, broken in rules.items() if broken]:
        raise InputError.listing("The config contradicts itself:", faults)
    return config
