"""Trains and evaluates: `python -m cmas_jax.main --config=configs/il.py`."""

import sys
from collections.abc import Sequence

from cmas_jax import cli


def main(argv: Sequence[str] | None = None) -> int:
    return cli.main(["train", *(sys.argv[1:] if argv is None else argv)])


if __name__ == "__main__":
    sys.exit(main())
