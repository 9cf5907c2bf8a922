"""Whether reports put their findings on the right side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cmas_jax.metrics.measure import Measure, ratio, scores_of
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import joint_side

Sides = Mapping[str, str | None]  # each finding that is asserted, and its side if it has one


def sides_conflict(one: str | None, other: str | None) -> bool:
    """Both name a side, and not the same one. "bilateral" is a side of its own."""
    return bool(one and other and one != other)


def joined_sides(placed: Iterable[tuple[str, str | None]]) -> Sides:
    """A finding that is once on the left and once on the right is bilateral."""
    named = defaultdict(list)
    for finding, side in placed:
        named[finding].append(side)
    return {finding: joint_side(sides) for finding, sides in named.items()}


def sides_of(labeller: Labeller, text: str, section: str = "findings") -> Sides:
    return joined_sides((mention.term, mention.side) for mention in labeller.all_mentions(text, section))


def side_measure(said: Sequence[Sides], true: Sequence[Sides], prefix: str = "") -> Measure:
    """Of the findings that `true` places and `said` asserts: the share that `said` places, and of those, rightly."""
    counts = np.zeros((len(true), 3))
    for row, (own, wanted) in enumerate(zip(said, true, strict=True)):
        for finding, side in wanted.items():
            if side and finding in own:
                counts[row] += 1, own[finding] is not None, own[finding] == side

    def shares(totals: np.ndarray) -> dict[str, np.ndarray]:
        found, placed, right = np.moveaxis(totals, -1, 0)
        return {f"{prefix}side_accuracy": ratio(right, placed), f"{prefix}side_coverage": ratio(placed, found)}

    return Measure(counts, shares)


def sides_compared(measures: Iterable[Measure], prefix: str = "") -> dict[str, int]:
    """How many findings the accuracy rests on, if it is among `measures`."""
    own = (measure for measure in measures if f"{prefix}side_accuracy" in scores_of([measure]))
    return {f"{prefix}sides_compared": int(measure.statistics[:, 1].sum()) for measure in own}
