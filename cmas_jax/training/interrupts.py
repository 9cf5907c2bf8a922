"""SIGTERM and Ctrl-C ask the loop to save and stop. A second Ctrl-C stops it at once."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Gives a list that holds the signal, once one has come."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handling((signal.SIGINT, signal.SIGTERM), note):
        yield received


def exit_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """Outside the loop there is nothing to save, as every file appears whole or not at all."""

    def leave(number: int, _: FrameType | None) -> None:
        # An exception could be swallowed here: a handler may run inside a finaliser, or JAX's garbage collector hook.
        with contextlib.suppress(OSError):
            show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""  # a progress bar hides it
            os.write(2, show_cursor + b"stopped: terminated. Finished work is kept. Run the same command to resume.\n")
        os._exit(128 + number)

    return _handling((signal.SIGTERM,), leave)


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers} if in_main_thread else {}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
