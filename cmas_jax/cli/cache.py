"""`cmas-jax cache`."""

import argparse

from rich.filesize import decimal

from cmas_jax.cli.console import printable
from cmas_jax.data.cache_contents import KEPT, KINDS, clean, noted_entries, size_of
from cmas_jax.io.files import cache_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["clean"], help="remove all that a job can make again")


def run(args: argparse.Namespace) -> int:
    root = cache_root()
    if args.action:
        print(f"Removed {decimal(clean(root))}. Runs still work, and a job makes again what it needs.")
    sizes = {kind: size for kind in KINDS if (size := size_of(root / kind))}
    print(printable(f"{root} holds {decimal(sum(sizes.values()))}."))
    for kind, size in sizes.items():
        print(f"{decimal(size):>10}  {kind}/: {KINDS[kind]}")
        for entry in noted_entries(root / kind):
            print(printable(f"{decimal(entry.size):>14}  {entry.path.name}: {'; '.join(entry.uses)}"))
    if sizes.keys() - {KEPT}:
        print(f"`cmas-jax cache clean` removes all of it but {KEPT}/.")
    return 0
