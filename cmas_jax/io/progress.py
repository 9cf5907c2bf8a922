"""Progress on stderr: a bar in a terminal, and a line now and then in a log file."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

_logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


@contextlib.contextmanager
def progress(title: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount done so far."""
    if not sys.stderr.isatty():
        yield _log_lines(title, total, unit)
        return
    from rich import console
    from rich import progress as bars

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn(unit),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        speed_estimate_period=600,  # long enough to take in the pauses for validation
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


def _log_lines(title: str, total: int | None, unit: str) -> Callable[[int], None]:
    last_line = 0.0
    first: tuple[float, int] | None = None  # the pace counts from here: what came before was compiling, or resumed

    def report(done: int) -> None:
        nonlocal first, last_line
        now = time.monotonic()
        if first is None:
            first, last_line = (now, done), now
        if now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line, left = now, ""
            if total and first[1] < done < total:
                left = f", about {_duration((now - first[0]) / (done - first[1]) * (total - done))} left"
            _logger.info("%s: %d of %s %s%s", title, done, total or "?", unit, left)

    return report


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{seconds:.0f} s" if seconds < 90 else f"{minutes} min" if minutes < 90 else f"{minutes / 60:.1f} h"
