"""A stage's history, as JSON lines and for TensorBoard."""

import json
import struct
import time
from pathlib import Path
from typing import Any

from etils import epath

from cmas_jax.io.files import is_remote, write_bytes, write_text
from cmas_jax.parallel import hosts

Record = dict[str, Any]  # "step", "split", and numbers


class StageLog:
    """The history is part of every checkpoint, so both files are made from it and never hold a step twice.

    tensorboardX's writers are not used, for what tests/faults shows of this one: a full disk stops the run with a
    message, and a bucket is written through the same client as the rest of the run.
    """

    def __init__(self, folder: epath.Path, name: str) -> None:
        self._lines = folder / f"{name}.jsonl"
        self._events = folder / "tensorboard" / name / f"events.out.tfevents.{time.time_ns()}"
        self._written: list[bytes] = []

    def write(self, history: list[Record]) -> None:
        if not hosts.is_lead():
            return
        write_text(self._lines, "".join(json.dumps(record) + "\n" for record in history))
        new = [_event(record) for record in history[len(self._written) :]]
        if not self._written and self._events.parent.exists():
            for earlier in self._events.parent.glob("events.out.tfevents.*"):
                earlier.unlink()
        if self._written and not is_remote(self._events):
            with Path(self._events).open("ab") as file:  # a running TensorBoard holds the file open
                file.writelines(new)
        else:
            write_bytes(self._events, b"".join(self._written + new))
        self._written += new


def _event(record: Record) -> bytes:
    """One TFRecord."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), step=record["step"])
    for name, value in record.items():
        if name not in ("step", "split"):
            event.summary.value.add(tag=f"{record['split']}/{name}", simple_value=value)
    body = event.SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(body)), body))
