"""`cmas_jax.score` and `cmas_jax.compare`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

from cmas_jax.errors import InputError
from cmas_jax.scoring.arguments import Reports
from cmas_jax.scoring.comparison import Row, System, compare_rows, grouped_rows
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.scoring import prepare_scoring, read_file
from cmas_jax.scoring.scoring_options import Options, completed, metrics_of

Seeds = Iterable[os.PathLike[str]] | Iterable[list[str]]


def score(predictions: Reports, references: Reports, **options: Unpack[Options]) -> dict[str, Any]:
    """One system's scores with their intervals, as `cmas-jax score --json` prints them.

    Each argument is a list of texts, a dictionary of texts by id, what `generate` gave, or the path of a file or a run.
    Keywords are the command's flags: `score(predictions, references, protocol="letters")`.
    """
    options = completed(options)
    metrics, wanted = metrics_of(options), read_file(references, REFERENCE, options, "references")
    scoring = prepare_scoring([read_file(predictions, PREDICTION, options, "predictions")], wanted, options, metrics)
    scoring.scorer.expect(list(filter(None, [*scoring.systems, scoring.constant])))
    scores = scoring.scorer.score(scoring.systems[0], intervals=True)
    if scoring.constant:
        scores["constant"] = {**scoring.scorer.score(scoring.constant, intervals=True), "report": scoring.constant[0]}
    return scores


def compare(
    systems: Iterable[Reports] | Mapping[str, Reports | Seeds],
    references: Reports | None = None,
    *,
    columns: Iterable[str] = (),
    **options: Unpack[Options],
) -> list[System]:
    """Scores systems on the same studies, and tests each against the first, as `cmas-jax compare` does.

    A system is whatever `score` takes. In a list, runs that differ only in seed become one. A dictionary names each
    system, and gives its seeds as a list of `Path`s, or of lists of texts. The references are by default those that
    the runs hold. The other keywords are those of `score`.
    """
    if isinstance(systems, str | os.PathLike) or not isinstance(systems, Iterable):
        raise InputError("The systems are given in a list, or in a dictionary by name.")
    if isinstance(systems, Mapping):
        rows = [Row(str(name), _seeds(given)) for name, given in systems.items()]
    else:
        rows = grouped_rows(list(systems))
    return compare_rows(rows, references, columns.split(",") if isinstance(columns, str) else columns, options)


def _seeds(given: Any) -> list[Reports]:
    """A list of strings is always one system's texts."""
    given = list(given) if isinstance(given, Iterator) else given
    are_seeds = isinstance(given, list | tuple) and all(isinstance(one, os.PathLike | list | tuple) for one in given)
    return list(given) if are_seeds else [given]
