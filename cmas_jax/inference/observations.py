"""What the reader saw in a study, as the JSON that `predict` prints."""

import math
from collections.abc import Sequence

import numpy as np

from cmas_jax.best.reader.reader import Reader, Seen
from cmas_jax.inference.reports import Report
from cmas_jax.runs.run import Run
from cmas_jax.text.places import PLACES


def reader_of(run: Run) -> Reader | None:
    return Reader.from_arrays(run.read("reader")) if run.config.backbone.reader else None


def add_observations(reports: Sequence[Report], run: Run, reader: Reader, seen: Seen, maps: np.ndarray) -> None:
    """Likeliest first. `asserted` is true of the Findings as they stand, which may be the user's."""
    terms, side = [run.lexicon.terms[index] for index in reader.terms], math.isqrt(maps.shape[-1])
    for row, report in enumerate(reports):
        stated, report["observations"] = run.labeller.label(report["findings"]).terms, []
        for n in np.argsort(-seen.probability[row], kind="stable"):
            grid, place = maps[row, n].reshape(side, side).astype(float), PLACES[seen.place[row, n] - 1]
            observation = {
                "term": terms[n],
                "probability": round(float(seen.probability[row, n]), 4),
                "asserted": terms[n] in stated,
                "side": place[0],
                "zone": place[1],
                "peak": peak_of(grid),
            }
            details = {"map": grid.round(3).tolist()} if "candidates" in report else {}
            report["observations"].append(observation | details)


def peak_of(grid: np.ndarray) -> list[float]:
    """The middle of the highest region, as shares of the width and the height."""
    down, across = divmod(int(grid.argmax()), len(grid))
    return [round((across + 0.5) / len(grid), 4), round((down + 0.5) / len(grid), 4)]
