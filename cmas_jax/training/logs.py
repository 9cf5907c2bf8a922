"""A stage's history, as JSON lines and for TensorBoard."""

import contextlib
import functools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from etils import epath

from cmas_jax.io.files import is_remote, write_bytes, write_text
from cmas_jax.parallel import hosts

Record = dict[str, Any]  # "step", "split", and numbers


class StageLog:
    """The history is part of every checkpoint, so both files are made from it and never hold a step twice.

    tensorboardX's SummaryWriter would lose a full disk's error in its thread, and reach a bucket by its own client.
    """

    def __init__(self, folder: epath.Path, name: str) -> None:
        self._lines = folder / f"{name}.jsonl"
        self._events = folder / "tensorboard" / name / f"events.out.tfevents.{time.time_ns()}"
        # A bucket's object cannot grow, so it is replaced by a copy of a local file that does.
        self._scratch = tempfile.TemporaryDirectory() if is_remote(folder) else None
        self._growing = Path(self._scratch.name, "events") if self._scratch else Path(self._events)
        self._writer: Any = None
        self._written = 0

    def write(self, history: list[Record]) -> None:
        if not hosts.is_lead():
            return
        write_text(self._lines, "".join(json.dumps(record) + "\n" for record in history))
        if not self._writer:
            for earlier in self._events.parent.glob("events.out.tfevents.*"):
                earlier.unlink()
            write_bytes(self._growing, b"")
            self._writer = _tensorboardx().RecordWriter(str(self._growing))
        for record in history[self._written :]:
            self._writer.write(_event(record))
        self._writer.flush()
        self._written = len(history)
        if self._scratch:
            write_bytes(self._events, self._growing.read_bytes())

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):  # all was flushed, or the failure to do so was reported
                self._writer.close()
        if self._scratch:
            self._scratch.cleanup()


def _event(record: Record) -> bytes:
    event = _tensorboardx().proto.event_pb2.Event(wall_time=time.time(), step=record["step"])
    for name, value in record.items():
        if name not in ("step", "split"):
            event.summary.value.add(tag=f"{record['split']}/{name}", simple_value=value)
    return event.SerializeToString()


@functools.cache
def _tensorboardx() -> Any:
    """Where PyTorch is installed, tensorboardX spends seconds importing it for a type annotation. So it is hidden."""
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    try:
        import tensorboardX
    finally:
        if sys.modules["torch"] is None:
            del sys.modules["torch"]
    return tensorboardX
