"""SIGTERM and Ctrl-C ask the loop to save and stop. A second Ctrl-C stops it at once."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Gives a list that holds the signal, once one has come."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _SIGNALS} if in_main_thread else {}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
