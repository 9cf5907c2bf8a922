"""Progress on stderr. Rich draws it in a terminal, but writes nothing to a file, which gets a line now and then."""

import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


@contextlib.contextmanager
def progress(title: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount done so far."""
    from rich import console
    from rich import progress as bars

    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn(unit),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        speed_estimate_period=600,  # long enough to take in the pauses for validation
        get_time=time.monotonic,
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task, in_terminal, last_line = bar.add_task(title, total=total), sys.stderr.isatty(), 0.0

    def report(done: int) -> None:
        nonlocal last_line
        bar.update(task, completed=done)
        last_line = last_line or time.monotonic()  # what came before the first call was compiling, or resumed
        if not in_terminal and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line, seconds = time.monotonic(), bar.tasks[0].time_remaining
            left = f", {datetime.timedelta(seconds=seconds)} left" if seconds else ""
            _logger.info("%s: %d of %s %s%s", title, done, total or "?", unit, left)

    with bar if in_terminal else contextlib.nullcontext():
        yield report


def tracked(title: str, items: Sequence[T], unit: str) -> Iterator[T]:
    with progress(title, len(items), unit) as report:
        for done, item in enumerate(items):
            report(done)
            yield item
