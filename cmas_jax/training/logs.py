"""A stage's history, as JSON lines and for TensorBoard."""

import json
from typing import Any

from etils import epath

from cmas_jax.files import write_text
from cmas_jax.parallel import hosts

Record = dict[str, Any]  # "step", "split", and numbers


class StageLog:
    def __init__(self, folder: epath.Path, name: str, first_step: int) -> None:
        self._lines, self._board = folder / f"{name}.jsonl", None
        if hosts.is_lead():
            from tensorboardX import SummaryWriter

            # Purging hides what a killed run logged after its last checkpoint.
            self._board = SummaryWriter(
                str(folder / "tensorboard" / name), purge_step=first_step + 1 if first_step else 0
            )

    def add(self, history: list[Record], record: Record) -> None:
        """The history is part of every checkpoint, so the file is rewritten from it and never holds a step twice."""
        history.append(record)
        if self._board:
            for name, value in record.items():
                if name not in ("step", "split"):
                    self._board.add_scalar(f"{record['split']}/{name}", value, record["step"])
            write_text(self._lines, "".join(json.dumps(entry) + "\n" for entry in history))

    def close(self) -> None:
        if self._board:
            self._board.close()
