"""Compares the labeller's CheXpert classes with those that CheXbert gave the Findings of IU X-Ray.

    python experiments/studies/labeller_chexbert.py annotation.json chexbert_labels.csv

It reads R2Gen's validation and test reports, which are held out. Both labellers count an uncertain mention as present.
"""

import argparse
import csv
import sys
from collections.abc import Sequence
from pathlib import Path

from cmas_jax.cli.console import run_command
from cmas_jax.errors import InputError
from cmas_jax.io.files import read_json
from cmas_jax.metrics.clinical import CLASSES, CONDITIONS, classes_of, f1, outcomes
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon


def read_classes(table: Path) -> dict[str, set[str]]:
    """For each id, the classes that CheXbert marks as present (1) or uncertain (-1)."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = [{name.lower().replace(" ", "_"): cell for name, cell in row.items()} for row in csv.DictReader(file)]
    return {row["id"]: {name for name in CLASSES if float(row[name] or 0)} for row in rows}


def measure(args: argparse.Namespace) -> int:
    annotation, chexbert = read_json(args.annotation), read_classes(args.labels)
    studies = [*annotation["val"], *annotation["test"]]
    if missing := [study["id"] for study in studies if study["id"] not in chexbert]:
        raise InputError(f"{args.labels} has no row for {len(missing)} of the reports, such as {missing[0]}.")
    labeller = Labeller(Lexicon.load(args.lexicon, "en"))
    ours = [classes_of(labeller.label(study["report"]).terms) for study in studies]
    # Rows: given by both, by our labeller only, and by CheXbert only.
    counts = outcomes(ours, [chexbert[study["id"]] for study in studies], CLASSES)[:, :3].sum(axis=0)
    print("| Class | Both | Ours only | CheXbert only | F1 |\n|---|---|---|---|---|")
    for name, own in zip(CLASSES, counts.T, strict=True):
        print(f"| {name} | {own[0]:.0f} | {own[1]:.0f} | {own[2]:.0f} | {f1(*own):.2f} |")
    print(f"\n{len(studies)} reports; lexicon {labeller.lexicon.digest}")
    print(f"micro-F1: {f1(*counts.sum(axis=1)):.3f} over the 14 classes")
    print(f"micro-F1: {f1(*counts[:, : len(CONDITIONS)].sum(axis=1)):.3f} without No Finding")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("annotation", type=Path, help="R2Gen's annotation.json for IU X-Ray")
    parser.add_argument("labels", type=Path, help="a CSV with R2Gen's ids under Id, and CheXbert's 14 columns")
    parser.add_argument("--lexicon", default="", help="a lexicon of your own")
    args = parser.parse_args(argv)
    return run_command(lambda: measure(args))


if __name__ == "__main__":
    sys.exit(main())
