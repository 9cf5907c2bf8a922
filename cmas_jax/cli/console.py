"""Results go to stdout; logs and errors go to stderr."""

import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from cmas_jax.errors import InputError, RunStoppedError


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each record, because a progress bar replaces it while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"{prefix}{record.getMessage()}", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def run_command(command: Callable[[], int]) -> int:
    """Runs a command with logging on, and turns the errors that a user can mend into a message and an exit code."""
    logger = logging.getLogger("cmas_jax")
    handler = _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        return command()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except RunStoppedError as error:
        print(f"stopped: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("stopped: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader of our output has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
