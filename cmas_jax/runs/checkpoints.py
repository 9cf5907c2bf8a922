"""Checkpoints of one training stage.

Every host holds the whole state, so the lead alone reads and writes it. That makes a checkpoint independent of the
devices that wrote it, and lets the lead decide for all which one is sound.
"""

import contextlib
import functools
import logging
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath

from cmas_jax.errors import InputError, RunStoppedError
from cmas_jax.io.files import absolute, is_full_disk, read_json, write_json
from cmas_jax.parallel import hosts
from cmas_jax.runs.tensors import checksum

_logger = logging.getLogger(__name__)

T = TypeVar("T")

FORMAT_VERSION = 1
_MARKER = "progress.json"  # written last, so a folder without it is a save that was cut off


@functools.cache
def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow, and prediction does without it

    # Orbax logs several tracebacks for each error that it also raises, and those are reported here in one line.
    logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def _named(state: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf) for path, leaf in leaves}


class Checkpoints:
    """Keeps two: the newest, and the one before it that was known to be sound."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = epath.Path(absolute(str(folder)))  # as Orbax demands
        self._sound: epath.Path | None = None

    def _steps(self) -> list[epath.Path]:
        """Newest first."""
        folders = [path for path in self.folder.iterdir() if path.name.isdigit()] if self.folder.exists() else []
        return sorted(folders, key=lambda path: -int(path.name))

    def save(self, step: int, state: Any, progress: dict[str, Any]) -> None:
        hosts.on_lead(lambda: self._save(self.folder / f"{step:08d}", _named(state), progress))

    def _save(self, folder: epath.Path, arrays: dict[str, np.ndarray], progress: dict[str, Any]) -> None:
        try:
            _discard(folder)
            folder.mkdir(parents=True)
            _checkpointer().save(folder / "state", arrays)
            write_json(folder / _MARKER, {"version": FORMAT_VERSION, "crc32": checksum(arrays), "progress": progress})
        except Exception as error:  # TensorStore reports a full disk as a ValueError, and Orbax wraps that
            with contextlib.suppress(OSError):
                _discard(folder)
            cause = "the disk is full" if is_full_disk(error) else f"{error!s:.300}"
            raise RunStoppedError(
                f"{folder}: cannot save the checkpoint ({cause}). Earlier ones are whole: free space and run again."
            ) from error
        for path in self._steps():
            if path not in (folder, self._sound):
                _discard(path)
        self._sound = folder

    def restore(self, template: T) -> tuple[T, dict[str, Any]] | None:
        """The newest sound checkpoint, in the shape of `template`, and its progress."""
        arrays = _named(template)
        progress = hosts.on_lead(lambda: self._read_newest(arrays))
        if progress is None:
            return None
        return jax.tree.unflatten(jax.tree.structure(template), hosts.from_lead(list(arrays.values()))), progress

    def _read_newest(self, arrays: dict[str, np.ndarray]) -> dict[str, Any] | None:
        """Replaces the values of `arrays`."""
        whole = [path for path in self._steps() if (path / _MARKER).exists()]
        for folder in whole:
            try:
                marker = read_json(folder / _MARKER)
                if (version := marker["version"]) == FORMAT_VERSION:
                    stored = _checkpointer().restore(folder / "state", item=arrays)
                    if checksum(stored) != marker["crc32"]:
                        raise ValueError("its checksum does not match")
                    arrays.update(stored)
                    self._sound = folder
                    return marker["progress"]
            except Exception as error:  # damage can surface as any error of Orbax's or TensorStore's
                _logger.warning("The checkpoint %s is damaged, and is passed over: %.200s", folder, error)
            else:
                raise InputError(f"{folder} has format version {version}, not {FORMAT_VERSION}. Upgrade cmas-jax.")
        if whole:
            raise InputError(f"{self.folder}: no checkpoint can be read. Remove that folder to redo its stage.")
        return None


def saved_progress(run_folder: epath.Path) -> dict[str, dict[str, Any]]:
    """The progress of each stage's newest checkpoint, whose arrays are not read."""
    stages = {}
    for marker in sorted(run_folder.glob(f"checkpoints/*/*/{_MARKER}"), key=str):
        with contextlib.suppress(InputError, KeyError, TypeError):  # restoring it will say that it is damaged
            stages[marker.parent.parent.name] = read_json(marker)["progress"]
    return stages


def _discard(folder: epath.Path) -> None:
    (folder / _MARKER).unlink(missing_ok=True)  # first, so that a half-removed checkpoint does not look whole
    folder.rmtree(missing_ok=True)
