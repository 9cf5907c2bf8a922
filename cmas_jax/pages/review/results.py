"""What the finished ratings say, as a page and as CSV: each system's rates, and how well the raters agree."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import flask
import numpy as np

from cmas_jax.metrics.measure import Measure, intervals_of, paired_differences, ratio, scores_of
from cmas_jax.pages.review.ratings import COUNTS, KINDS, SEVERITIES, Rating, RatingsFile, Sample
from cmas_jax.pages.review.responses import csv_response, page

RATES = ("significant", "insignificant", "no_significant", "rank", "first", *COUNTS)
COMPARED = ("significant", "insignificant", "rank")

Values = dict[str, float]  # of one rating, by the names in RATES


class Summary(NamedTuple):
    raters: int
    studies: int
    shared: int  # studies with several raters
    systems: dict[str, dict[str, Any]]  # each rate, and `ci95`
    minus_first: dict[str, dict[str, dict[str, Any]]]  # by system and rate: `difference`, `ci95` and `p`
    agreement: dict[str, Any]  # alpha for those of COMPARED that vary, and `ci95`


def summarise(sample: Sample, ratings: Iterable[Rating]) -> Summary | None:
    """A study counts once, as the mean over its raters. Intervals are by a bootstrap over patients."""
    readings = defaultdict[tuple[int, str], list[Rating]](list)
    for rating in ratings:
        if rating.finished:
            readings[rating.number, rating.rater].append(rating)
    if not readings:
        return None
    values = defaultdict[tuple[int, str], list[Values]](list)  # by case and system, one for each rater
    for (number, _), reading in readings.items():
        for rating in reading:
            values[number, rating.system].append(_values(rating, [other.rank or 0 for other in reading]))
    cases = {number: sample.cases[number - 1] for number, _ in sorted(readings)}
    patients, names = [case.patient for case in cases.values()], list(sample.cases[0].reports)
    measures = {
        name: [Measure.mean(rate, [fmean(own[rate] for own in values[n, name]) for n in cases]) for rate in RATES]
        for name in names
    }
    # A text that several systems wrote was rated once.
    shown = {n: {text: name for name, text in case.reports.items()}.values() for n, case in cases.items()}
    shared = [number for number in cases if len(values[number, names[0]]) > 1]
    units = {rate: [[[own[rate] for own in values[n, name]] for name in shown[n]] for n in shared] for rate in COMPARED}
    alphas = [alpha_measure(rate, own) for rate, own in units.items() if _vary(own)]
    return Summary(
        len({rater for _, rater in readings}),
        len(cases),
        len(shared),
        {name: _with_intervals(own, patients) for name, own in measures.items()},
        {name: paired_differences(measures[name], measures[names[0]], patients) for name in names[1:]},
        _with_intervals(alphas, [cases[number].patient for number in shared]) if alphas else {},
    )


def _values(rating: Rating, ranks: Sequence[int]) -> Values:
    """Tied systems share the mean of their places, so that 1, 1, 2 and 1, 1, 3 say the same."""
    significant, rank = sum(rating.counts[: len(KINDS)]), rating.rank or 0
    better = sum(other < rank for other in ranks)
    totals = (significant, sum(rating.counts) - significant, not significant, better + (ranks.count(rank) + 1) / 2)
    return dict(zip(RATES, (*totals, not better, *rating.counts), strict=True))


def _with_intervals(measures: Sequence[Measure], patients: Sequence[str]) -> dict[str, Any]:
    return {**scores_of(measures), "ci95": intervals_of(measures, patients)}


def _vary(studies: Sequence[Sequence[Sequence[float]]]) -> bool:
    return len({value for units in studies for unit in units for value in unit}) > 1


def alpha_measure(key: str, studies: Sequence[Sequence[Sequence[float]]]) -> Measure:
    """Krippendorff's alpha for interval data. A study has units, and a unit has the values that its raters gave."""

    def statistics(unit: Sequence[float]) -> list[float]:
        count, total, squares = len(unit), math.fsum(unit), math.fsum(value**2 for value in unit)
        return [count, total, squares, (count * squares - total**2) / (count - 1)]

    def alpha(totals: np.ndarray) -> dict[str, np.ndarray]:
        count, total, squares, within = np.moveaxis(totals, -1, 0)
        return {key: 1 - ratio(within * (count - 1), count * squares - total**2)}

    return Measure(np.array([np.sum([statistics(unit) for unit in units], axis=0) for units in studies]), alpha)


_SUMMARY_HEADER = (
    *("system", "measure", "studies", "value", "low", "high"),
    *("difference", "difference_low", "difference_high", "p"),
)
_RATINGS_HEADER = (
    *("rater", "study", "patient", "system", "position", "finished", "rank"),
    *(*COUNTS, "findings", "impression"),
)


def result_pages(file: RatingsFile) -> flask.Blueprint:
    pages, sample = flask.Blueprint("results", __name__), file.sample

    @pages.get("/summary")
    def summary() -> str:
        found = summarise(sample, file.read())
        return page("summary", summary=found, file=file, compared=COMPARED, severities=SEVERITIES, kinds=KINDS)

    @pages.get("/summary.csv")
    def summary_table() -> flask.Response:
        found = summarise(sample, file.read())
        return csv_response("summary.csv", _SUMMARY_HEADER, _summary_rows(found) if found else [])

    @pages.get("/ratings.csv")
    def ratings_table() -> flask.Response:
        rows = []
        for one in file.read():
            case = sample.cases[one.number - 1]
            place = (one.rater, case.study, case.patient, one.system, one.position)
            rows.append([*place, int(one.finished), one.rank, *one.counts, *case.reports[one.system]])
        return csv_response("ratings.csv", _RATINGS_HEADER, rows)

    return pages


def _summary_rows(summary: Summary) -> Iterator[list[object]]:
    for system, scores in summary.systems.items():
        for rate in RATES:
            test = summary.minus_first.get(system, {}).get(rate)
            tested = [test["difference"], *test["ci95"], test["p"]] if test else [""] * 4
            yield [system, rate, summary.studies, scores[rate], *scores["ci95"][rate], *tested]
    for rate, interval in summary.agreement.get("ci95", {}).items():
        yield ["", f"alpha_{rate}", summary.shared, summary.agreement[rate], *interval, *[""] * 4]
