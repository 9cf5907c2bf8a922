"""How often the reader's peak for a finding lies in a box that a radiologist drew around it.

python experiments/studies/peak_boxes.py RUN --boxes boxes.csv --images FOLDER [--side 256]

The table has the columns id, label, xmin, ymin, xmax and ymax, in pixels of a square image, and an id is the name of
an image without its extension. Every boxed finding counts, whether or not the report asserts it.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from attention_boxes import SIDE, add_box_arguments, read_boxes
from paper_tables import Table
from scorebook import Scorebook

import cmas_jax
from cmas_jax.cli.console import run_command
from cmas_jax.cli.table_formats import format_table
from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure, paired_differences
from cmas_jax.metrics.tags import tag_name

_POINTS = (np.indices((64, 64)).reshape(2, -1).T + 0.5) / 64
_HEADER = ["Finding", "Boxes", "Peak in the box", "With other images", "Gain", "Chance", "Best fixed point"]


def inside(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[boxes, points], for points as x and y."""
    return ((boxes[:, None, :2] <= points) & (points <= boxes[:, None, 2:])).all(-1)


def outcomes(boxes: np.ndarray, own: np.ndarray, peaks: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """For each box of one finding, which is on the image `own`: whether that image's peak is in it, the share of other
    patients' peaks that are, its area, and whether it holds the point that most of these boxes hold."""
    hits, everywhere, others = inside(peaks, boxes), inside(_POINTS, boxes), patients[own, None] != patients
    shuffled = (hits & others).sum(1) / np.maximum(others.sum(1), 1)
    fixed = everywhere[:, everywhere.sum(0).argmax()]
    return np.column_stack([hits[np.arange(len(own)), own], shuffled, everywhere.mean(1), fixed])


def peak_rows(run: Path, table: Path, folder: Path, side: float = SIDE) -> dict[str, list[str]]:
    boxes, files = read_boxes(table, side), {file.stem: file for file in folder.iterdir()}
    ids = sorted({study for study, _ in boxes})
    if missing := [study for study in ids if study not in files]:
        raise InputError.listing(f"{folder} has no image for these ids of {table}:", missing)
    reports = cmas_jax.load(run).generate([files[study] for study in ids], any_image=True)
    if "observations" not in reports[0]:
        raise InputError(f"{run} has no reader. attention_boxes.py measures a writer's attention.")
    peaks = [{tag_name(one["term"]): one["peak"] for one in report["observations"]} for report in reports]
    patients = np.array([study.partition("_")[0] for study in ids])  # as ChestX-ray14 names its images
    results = {}
    for tag in sorted({tag for _, tag in boxes}):
        drawn = [(ids.index(study), box) for (study, name), own in boxes.items() if name == tag for box in own]
        images, corners = map(np.array, zip(*drawn, strict=True))
        points = np.array([own.get(tag, (-1, -1)) for own in peaks])  # a finding that it never learned is missed
        results[tag] = patients[images], outcomes(corners, images, points, patients)
    rows = {}
    for name, (who, own) in {"all": map(np.concatenate, zip(*results.values(), strict=True)), **results}.items():
        gain = paired_differences(*([Measure.mean("hit", column)] for column in own.T[:2]), who.tolist())["hit"]
        peak, shuffled, *others = (f"{share:.0%}" for share in own.mean(0))
        shown = "{:+.0%} [{:+.0%}, {:+.0%}]".format(gain["difference"], *gain["ci95"])
        rows[name] = [str(len(own)), peak, shuffled, shown, *others]
    return rows


def peak_table(book: Scorebook, study: str) -> Iterator[Table]:
    rows = book.entry(study, lambda lab: peak_rows(lab.run("best"), *map(lab.at_hospital, ("boxes.csv", "images"))))
    yield "The reader's peaks.", [_HEADER, *([name, *cells] for name, cells in rows.items())]


def print_peaks(args: argparse.Namespace) -> int:
    rows = peak_rows(args.run, args.boxes, args.images, args.side)
    print(format_table(_HEADER, [[name, *cells] for name, cells in rows.items()], args.format))
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--images", type=Path, required=True, metavar="FOLDER")
    add_box_arguments(parser)
    args = parser.parse_args(argv)
    return run_command(lambda: print_peaks(args))


if __name__ == "__main__":
    sys.exit(main())
