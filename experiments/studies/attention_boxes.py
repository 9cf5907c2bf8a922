"""How often a sentence's attention peaks inside the box around the finding that it correctly states.

python experiments/studies/attention_boxes.py RUN... --boxes boxes.csv [--side 256]

The table has the columns id, label, xmin, ymin, xmax and ymax, in pixels of a square image. Only a run's scored
studies count, and their first view. Several runs, such as the seeds of one system, are pooled.
"""

import argparse
import logging
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from redecoding import evaluator

from cmas_jax.cli.console import run_command
from cmas_jax.cli.table_formats import format_table
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.errors import InputError
from cmas_jax.io.tables import read_table
from cmas_jax.metrics.measure import Measure, intervals_of, scores_of
from cmas_jax.metrics.tags import tag_name
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.parallel import runtime

_logger = logging.getLogger("cmas_jax.experiments")

SIDE = 256  # of the images in which the boxes were drawn, unless --side says otherwise
_COLUMNS = ("id", "label", "xmin", "ymin", "xmax", "ymax")
_EDGE = 1.01  # rounding can put a corner just outside
_GUESSES = ("attention", "chance", "centre", "border")

Boxes = dict[tuple[str, str], list[np.ndarray]]  # by study and tag, as shares of the side


def read_boxes(path: Path, side: float) -> Boxes:
    table, boxes = read_table(path, _COLUMNS), defaultdict(list)
    columns = [table.require(name) for name in _COLUMNS]
    for row in table.rows:
        study, label, *corners = (row[name] for name in columns)
        try:
            left, top, right, low = box = np.array(corners, float) / side
        except ValueError:
            raise InputError(f"{row.origin}: the corners {', '.join(corners)} are not all numbers.") from None
        if not (0 <= left <= right <= _EDGE and 0 <= top <= low <= _EDGE):
            raise InputError(f"{row.origin}: {', '.join(corners)} is no box in an image of {side:g} pixels (--side).")
        if not (study and label):
            raise InputError(f"{row.origin}: the id or the label is empty.")
        boxes[study, tag_name(label)].append(box)
    return dict(boxes)


def hits(attention: np.ndarray, boxes: list[np.ndarray]) -> tuple[float, ...]:
    """Whether the peak cell's middle is in a box, the share of cells whose middle is, whether the image's middle is,
    and whether the peak cell is on the image's border."""

    def inside(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.any([(left <= x) & (x <= right) & (top <= y) & (y <= low) for left, top, right, low in boxes], 0)

    side = math.isqrt(len(attention))
    rows, columns = (np.array(np.divmod(np.arange(len(attention)), side)) + 0.5) / side
    cells = inside(columns, rows)
    peak = int(attention.argmax())
    on_border = bool({0, side - 1} & set(divmod(peak, side)))
    return tuple(map(float, (cells[peak], cells.mean(), inside(*np.full(2, 0.5)), on_border)))


def stated_findings(path: Path, boxes: Boxes) -> Iterator[tuple[str, str, tuple[float, ...]]]:
    """The patient, the tag and the hits, for the first sentence that states each boxed finding."""
    own = evaluator(path)
    run, scored = own.run, own.split(own.run.config.eval.split)
    studies = iter(scored)
    if unknown := sorted({tag for _, tag in boxes} - set(map(tag_name, run.lexicon.terms))):
        _logger.warning("The lexicon of %s has no term for these labels: %s.", path, ", ".join(unknown))
    for batch in own.candidates(scored, "findings"):
        if batch.generation.attention is None:
            raise InputError(f"{path}: this model has no attention maps.")
        for row, winner in enumerate(batch.winners):
            study, seen = own.data.studies[next(studies)], set()
            (tokens, _), _, maps = jax.tree.map(lambda leaf, at=(row, winner): leaf[at], batch.generation)
            for n, sentence in enumerate(run.codec.decode(tokens)):
                for tag in sorted(set(map(tag_name, run.labeller.label(sentence).terms)) - seen):
                    seen.add(tag)
                    if (study.id, tag) in boxes:
                        first_view = maps[min(n, len(maps) - 1), : backbone_of(run).feature_shape[0]]
                        yield study.patient, tag, hits(first_view, boxes[study.id, tag])


def measure(args: argparse.Namespace) -> int:
    boxes = read_boxes(args.boxes, args.side)
    runtime.start(RuntimeConfig())
    found = [one for path in args.runs for one in stated_findings(path, boxes)]
    if not found:
        raise InputError(f"No report states a finding that has a box in {args.boxes}. Do its ids match the data's?")
    rows = []
    for name in ("all", *sorted({tag for _, tag, _ in found})):
        patients, outcomes = zip(*((patient, own) for patient, tag, own in found if name in ("all", tag)), strict=True)
        measures = [Measure.mean(*pair) for pair in zip(_GUESSES, np.transpose(outcomes), strict=True)]
        rates, intervals = scores_of(measures), intervals_of(measures, patients)
        shown = ("{:.2f} [{:.2f}, {:.2f}]".format(rates[key], *intervals[key]) for key in _GUESSES)
        rows.append([name, str(len(patients)), *shown])
    print(
        format_table(
            ["Finding", "Stated", "Attention", "Chance", "Image centre", "Peak on the border"], rows, args.format
        )
    )
    return 0


def add_box_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--boxes", type=Path, required=True)
    parser.add_argument("--side", type=float, default=SIDE, help="of the images in which the boxes were drawn")
    parser.add_argument("--format", choices=("text", "markdown", "latex"), default="text")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    add_box_arguments(parser)
    args = parser.parse_args(argv)
    return run_command(lambda: measure(args))


if __name__ == "__main__":
    sys.exit(main())
