"""What the hosts of a job tell each other. Every host must make the same calls, in the same order."""

import contextlib
import json
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from cmas_jax.data.batches import PADDING_ROW
from cmas_jax.data.shares import ALONE, Read, Shares
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError, RunStoppedError
from cmas_jax.io.files import write_bytes

T = TypeVar("T")

_SERVICES: list[Callable[[list[Any]], Any]] = []


def is_lead() -> bool:
    """The lead host alone writes the run folder."""
    return jax.process_index() == 0


def gather_rows(tree: T) -> T:
    """Each host's rows, end to end."""
    return tree if jax.process_count() == 1 else multihost_utils.process_allgather(tree, tiled=True)


def summed(counts: np.ndarray) -> np.ndarray:
    """Whole numbers, added up over the hosts."""
    return gather_rows(counts.astype(np.int32)[None]).sum(0)


def from_lead(tree: T) -> T:
    """The lead's arrays. The others pass arrays of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def gather_json(value: Any) -> list[Any]:
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(gather_rows(np.array([len(text)], np.int32)).max())
    size = max(256, 1 << longest.bit_length())  # few sizes, as each is compiled
    return [json.loads(row.tobytes()) for row in gather_rows(np.frombuffer(text.ljust(size), np.uint8)[None])]


def all_see(folder: epath.Path) -> bool:
    """Whether every host finds, in its own `folder`, a file that the lead puts in the lead's."""
    mark = folder / gather_json(f".{uuid.uuid4().hex}")[0]
    if is_lead():
        with contextlib.suppress(OSError):  # then nobody finds it
            write_bytes(mark, b"")
    gather_json(None)  # waits for the lead
    seen = gather_json(mark.exists())
    if is_lead() and seen[0]:
        mark.unlink()
    return all(seen)


def _service(answer: Callable[[list[Any]], T]) -> Callable[[Any], T]:
    """Gives a function that takes a host's JSON-like question. Every host then runs `answer` on all hosts' questions.

    A host that is waiting in `on_lead` takes part too, and its question is None.
    """
    number = len(_SERVICES)
    _SERVICES.append(answer)
    return lambda question: _answer(gather_json({"service": number, "question": question}))


def _answer(messages: list[dict[str, Any]]) -> Any:
    return _SERVICES[messages[0]["service"]]([message.get("question") for message in messages])


def on_lead(action: Callable[[], T]) -> T:
    """Runs `action` on the lead alone. Every host gets its JSON-like result, or its error."""
    if jax.process_count() == 1:
        return action()
    outcome: dict[str, Any] = {}
    try:
        outcome["result"] = action() if is_lead() else None
    except (InputError, RunStoppedError, OSError) as error:
        outcome = {"error": str(error), "bad_input": isinstance(error, InputError)}
    while "service" in (messages := gather_json(outcome))[0]:
        _answer(messages)
    outcome = messages[0]
    if "error" in outcome:
        raise (InputError if outcome["bad_input"] else RunStoppedError)(outcome["error"])
    return outcome["result"]


def job_shares() -> Shares:
    return _HostShares() if jax.process_count() > 1 else ALONE


class _HostShares(Shares):
    """The hosts each keep a part of the archive, and hand each other the studies that they ask for."""

    def __init__(self) -> None:
        self.host, self.hosts = jax.process_index(), jax.process_count()

    def gather(self, value: Any) -> list[Any]:
        return gather_json(value)

    def on_lead(self, action: Callable[[], T]) -> T:
        return on_lead(action)

    def pooled(self, studies: Sequence[Study], read: Read[T]) -> Read[T]:
        """Every host calls the result at once, each for its own rows, or the lead does within `on_lead`."""
        owners = np.array(list(map(self.owner, studies)))

        def answer(asked: list[Any]) -> T:
            wanted = np.unique(np.array([row for own in filter(None, asked) for row in own if row >= 0], int))
            parts = [wanted[owners[wanted] == host] for host in range(self.hosts)]
            size = 1 << max(map(len, parts)).bit_length()  # few sizes, as each is compiled. The last row is padding
            parts = [np.pad(part, (0, size - len(part)), constant_values=PADDING_ROW) for part in parts]
            places = {row: place for place, row in enumerate(np.concatenate(parts).tolist())}
            own = [places[max(row, PADDING_ROW)] for row in asked[self.host] or ()]
            return jax.tree.map(lambda leaf: leaf[own], gather_rows(read(parts[self.host])))

        ask = _service(answer)
        return lambda rows: ask(rows.tolist())
