"""Results go to stdout; logs and errors go to stderr."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from cmas_jax.errors import InputError, RunStoppedError, exit_code_of
from cmas_jax.io.files import FULL_DISK_ADVICE, is_full_disk, private_files

_MEMORY_ADVICE = (
    "In training, run again with --config.train.accumulate=4, which takes a batch in parts, or with a lower "
    "train.batch_size, tuning.batch_size or eval.batch_size."
)


def printable(text: str) -> str:
    """Shows control characters, line ends aside, as escapes, so that a file's text cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each record, because a progress bar replaces it while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _say(f"{prefix}{record.getMessage()}")


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def _message_for(error: BaseException) -> str | None:
    """None for a fault of ours, which keeps its traceback."""
    if isinstance(error, InputError):
        return f"error: {error}"
    if isinstance(error, RunStoppedError):
        return f"stopped: {error}"
    if isinstance(error, KeyboardInterrupt):
        return "stopped: interrupted."
    if is_full_disk(error):
        where = getattr(error, "filename", None)
        return f"stopped: the disk{f' that holds {where}' if where else ''} is full. {FULL_DISK_ADVICE}"
    # XLA's error is known by its text, as most commands never import JAX.
    if isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        return f"stopped: memory ran out{f' ({cause})' if cause else ''}. {_MEMORY_ADVICE}"
    if isinstance(error, ImportError) and "gcsfs" in str(error):
        return "error: a gs:// path needs gcsfs. Install the extra `gcs`: pip install '.[gcs]'"
    if type(error).__module__.startswith(("gcsfs", "aiohttp", "google.auth")):
        return f"error: the bucket cannot be reached ({error}). Check its name, your access and the network."
    return f"error: {error}" if isinstance(error, OSError) else None


def run_command(command: Callable[[], int]) -> int:
    """Runs a command with logging on, and turns the errors that a user can mend into a message and an exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale, as reports may be Chinese
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("cmas_jax")
    handler = _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with private_files():
            return command()
    except BrokenPipeError:  # the reader of our output has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Exception, KeyboardInterrupt) as error:
        if not (message := _message_for(error)):
            raise
        _say(message)
        return exit_code_of(error)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
