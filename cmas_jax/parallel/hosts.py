"""What the hosts of a job tell each other. Every host must make the same calls, in the same order."""

import contextlib
import json
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from cmas_jax.errors import InputError, RunStoppedError

T = TypeVar("T")

_SERVICES: list[Callable[[list[Any]], Any]] = []


def is_lead() -> bool:
    """The lead host alone writes the run folder."""
    return jax.process_index() == 0


def gather_rows(tree: T) -> T:
    """Each host's rows, end to end."""
    return tree if jax.process_count() == 1 else multihost_utils.process_allgather(tree, tiled=True)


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
            folder.mkdir(parents=True, exist_ok=True)
            mark.touch()
    gather_json(None)  # waits for the lead
    seen = gather_json(mark.exists())
    if is_lead() and seen[0]:
        mark.unlink()
    return all(seen)


def service(answer: Callable[[list[Any]], T]) -> Callable[[Any], T]:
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
