"""Errors that the user can mend. Commands print them without a traceback."""

from collections.abc import Sequence

_MOST_SHOWN = 20


class InputError(Exception):
    """Bad input. The message says where, what, and what to do."""

    @classmethod
    def listing(cls, heading: str, problems: Sequence[str], advice: str = "") -> "InputError":
        lines = [heading, *(f"  {problem}" for problem in problems[:_MOST_SHOWN])]
        if len(problems) > _MOST_SHOWN:
            lines.append(f"  ... and {len(problems) - _MOST_SHOWN} more")
        return cls("\n".join([*lines, advice] if advice else lines))


class RunStoppedError(Exception):
    """Training could not go on, and its last good checkpoint is whole."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def exit_code_of(error: BaseException) -> int:
    if isinstance(error, RunStoppedError):
        return error.exit_code
    return 2 if isinstance(error, InputError) else 130 if isinstance(error, KeyboardInterrupt) else 1
