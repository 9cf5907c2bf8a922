"""How long a job spends tracing, compiling and loading compiled steps."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of their union: tracing a function includes tracing those that it calls."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


@contextlib.contextmanager
def compile_clock() -> Iterator[Callable[[], float]]:
    """Gives a function that returns the seconds so far."""
    spans = []

    def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    try:
        yield lambda: covered(spans)
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)
