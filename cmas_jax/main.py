"""Trains and evaluates: `python -m cmas_jax.main --config=configs/il.py`."""

import sys
from collections.abc import Sequence

from cmas_jax.cli import train
from cmas_jax.cli.console import run_command


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: train.run(argv))


if __name__ == "__main__":
    sys.exit(main())
