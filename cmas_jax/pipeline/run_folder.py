"""Which folder a training command uses, and with which config."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from cmas_jax.config.loading import split_preset
from cmas_jax.config.schema import Config
from cmas_jax.config.values import FIELDS, stored_config, to_values, without
from cmas_jax.io.files import fingerprint

# A run that differs only in these is the same run. The first two are in the folder's name already.
_NOT_TRAINING = (
    *("init_from", "data.path", "train.epochs", "train.patience"),
    *("model.fast", "train.accumulate", "train.checkpoint_seconds", "decode", "eval", "runtime"),
)


def default_workdir(named: str, config: Config) -> str:
    file, preset = split_preset(named)
    data, parts = PurePath(config.data.path), [PurePath(file).stem, *filter(None, preset.split(","))]
    parts += [data.parent.name, data.stem] if config.data.path else [config.data.download or "phantoms"]
    if config.data.language != "auto":
        parts.append(config.data.language)
    if config.seed:
        parts.append(f"seed{config.seed}")
    if config.data.path or config.init_from:
        parts.append(fingerprint(config.data.path, config.init_from)[:6])
    return "runs/" + "-".join(dict.fromkeys(filter(None, parts)))


def _training_key(config: Config) -> str:
    """Defaults are left out, so that a field which is added later changes no key."""
    values = without(to_values(config), *_NOT_TRAINING) | {"runtime.dtype": config.runtime.dtype}
    return fingerprint({name: value for name, value in values.items() if value != FIELDS[name].default})[:8]


@contextlib.contextmanager
def default_folder(plain: str, config: Config, config_in: Callable[[str], Config]) -> Iterator[str]:
    """The first settings to come get the `plain` name, and others get it with their key added.

    `config_in` gives the config with which this command would resume a folder.
    """
    from cmas_jax.runs.run import stored_values

    key = _training_key(config)
    keyed = f"{plain}-{key}"
    if stored_values(keyed):
        yield keyed
    elif stored := stored_values(plain):
        yield plain if _training_key(stored_config(stored)) == _training_key(config_in(plain)) else keyed
    else:
        # The jobs of a sweep start together, long before the first of them records its settings.
        mark = Path(plain, f".starting-{key}")
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        try:
            yield keyed if set(mark.parent.glob(".starting-*")) - {mark} else plain
        finally:
            mark.unlink(missing_ok=True)
