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
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


def _log_lines(title: str, total: int | None, unit: str) -> Callable[[int], None]:
    last_line = time.monotonic()

    def report(done: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            _logger.info("%s: %d of %s %s", title, done, total or "?", unit)

    return report
