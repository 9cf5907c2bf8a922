"""Checkpoints of one training stage.

Every host holds the whole state, so the lead alone reads and writes it. That makes a checkpoint independent of the
devices that wrote it, and lets the lead decide for all which one is sound.
"""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath

from cmas_jax.errors import InputError, RunStoppedError
from cmas_jax.io.files import absolute, is_full_disk, is_remote, read_json, write_bytes
from cmas_jax.parallel import hosts
from cmas_jax.runs import migrations
from cmas_jax.runs.migrations import CHECKPOINT_FORMAT
from cmas_jax.runs.tensors import checksum

_logger = logging.getLogger(__name__)

T = TypeVar("T")


@functools.cache
def _orbax() -> tuple[Any, Any]:
    """The library, and the options under which the lead works alone."""
    import orbax.checkpoint as ocp  # slow, and prediction does without it

    # Orbax logs several tracebacks for each error that it also raises, and those are reported here in one line.
    logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)
    return ocp, ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})


def _named(state: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf) for path, leaf in leaves}


class Checkpoints:
    """Keeps two: the newest, and the one before it that was known to be sound."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = epath.Path(absolute(str(folder)))  # as Orbax demands
        self._sound: epath.Path | None = None
        self._manager: Any = None

    def save(self, step: int, state: Any, progress: dict[str, Any]) -> None:
        """Returns while the files are still being written. If that fails, the next `save` or `wait` says so."""
        hosts.on_lead(lambda: self._save(step, jax.tree.map(np.asarray, state), progress))

    def wait(self) -> None:
        hosts.on_lead(self.close)

    def close(self) -> None:
        """`wait`, for a host that cannot count on the others."""
        if self._manager:
            with self._reporting():
                self._manager.close()
            self._manager = None

    def _save(self, step: int, state: Any, progress: dict[str, Any]) -> None:
        ocp, alone = _orbax()
        record = {"version": CHECKPOINT_FORMAT, "crc32": checksum(_named(state)), "progress": progress}
        with self._reporting():
            if not self._manager:
                # The manager lists the folder, which in a bucket exists only while it holds an object.
                write_bytes(self.folder / ".keep", b"")
                for path in self.folder.iterdir():  # the manager would count damaged ones among those that it keeps
                    if path != self._sound and path.is_dir():
                        path.rmtree()
                options = ocp.CheckpointManagerOptions(
                    max_to_keep=2, step_format_fixed_length=8, create=False, multiprocessing_options=alone
                )
                self._manager = ocp.CheckpointManager(self.folder, options=options)
            items = ocp.args.Composite(state=ocp.args.PyTreeSave(state), progress=ocp.args.JsonSave(record))
            self._manager.save(step, args=items, force=True)
            self._sound = self.folder / f"{step:08d}"

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError, and Orbax wraps that
            self._manager, cause = None, "the disk is full" if is_full_disk(error) else f"{error!s:.300}"
            raise RunStoppedError(
                f"{self.folder}: cannot save a checkpoint ({cause}). Earlier ones are whole: free space and run again."
            ) from error

    def restore(self, template: T) -> tuple[T, dict[str, Any]] | None:
        """The newest sound checkpoint, in the shape of `template`, and its progress."""
        arrays = _named(template)
        progress = hosts.on_lead(lambda: self._read_newest(arrays))
        if progress is None:
            return None
        return jax.tree.unflatten(jax.tree.structure(template), hosts.from_lead(list(arrays.values()))), progress

    def _read_newest(self, arrays: dict[str, np.ndarray]) -> dict[str, Any] | None:
        """Replaces the values of `arrays`."""
        whole = whole_checkpoints(self.folder)
        for folder in reversed(whole):
            ocp, alone = _orbax()
            reader = ocp.Checkpointer(
                ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
            )
            try:
                record = migrations.checkpoint_progress(read_json(whole[folder]))
                if (version := record["version"]) == CHECKPOINT_FORMAT:
                    stored = _named(reader.restore(folder / "state"))
                    if checksum(stored) != record["crc32"]:
                        raise ValueError("its checksum does not match")
                    if jax.tree.map(np.shape, stored) != jax.tree.map(np.shape, arrays):
                        raise ValueError("its arrays are not those of this model")
                    arrays.update(stored)
                    self._sound = folder
                    return record["progress"]
            except Exception as error:  # damage can surface as any error of Orbax's or TensorStore's
                _logger.warning("The checkpoint %s is damaged, and is passed over: %.200s", folder, error)
            else:
                raise InputError(f"{folder} has format version {version}, not {CHECKPOINT_FORMAT}. Upgrade cmas-jax.")
        if whole:
            raise InputError(f"{self.folder}: no checkpoint can be read. Remove that folder to redo its stage.")
        return None


def whole_checkpoints(stage: epath.Path) -> dict[epath.Path, epath.Path]:
    """The folder of each save that was not cut off, oldest first, and the file of its progress."""
    found = migrations.earlier_checkpoints(stage)
    for path in stage.glob("*/progress/metadata"):
        folder = path.parent.parent  # Orbax renames it when it is whole. In a bucket it adds a file
        if folder.name.isdigit() and (not is_remote(folder) or (folder / "commit_success.txt").exists()):
            found[folder] = path
    return dict(sorted(found.items(), key=lambda pair: pair[0].name))


def saved_progress(run_folder: epath.Path) -> dict[str, dict[str, Any]]:
    """The progress of each stage's newest checkpoint, whose arrays are not read."""
    stages = {}
    for stage in sorted(run_folder.glob("checkpoints/*"), key=str):
        for file in whole_checkpoints(stage).values():
            with contextlib.suppress(InputError, KeyError, TypeError):  # restoring it will say that it is damaged
                stages[stage.name] = read_json(file)["progress"]
    return stages
