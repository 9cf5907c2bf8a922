"""Results go to stdout; logs and errors go to stderr."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from cmas_jax.errors import InputError, RunStoppedError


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
        return command()
    except InputError as error:
        _say(f"error: {error}")
        return 2
    except RunStoppedError as error:
        _say(f"stopped: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        _say("stopped: interrupted.")
        return 130
    except BrokenPipeError:  # the reader of our output has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _say(f"error: {error}")
        return 1
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
