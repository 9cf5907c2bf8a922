"""The owner's side of the blind rating: the raters, and what their ratings say, as a page and as CSV."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import flask
import numpy as np
from scipy import stats
from werkzeug import Response

from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure, intervals_of, ratio, scores_of
from cmas_jax.pages.review.collection import NORMAL_NAME
from cmas_jax.pages.review.ratings import COUNTS, KINDS, LONGEST_NAME, SEVERITIES, Rating, RatingsFile, Sample, Text
from cmas_jax.pages.review.responses import csv_response, page

RATES = ("significant", "insignificant", "no_significant", "rank", "first", *COUNTS)
COMPARED = ("significant", "insignificant", "rank")

_FEWEST_FOR_INTERVALS = 5  # patients
_FEWEST_FOR_TESTS = 6  # with fewer, no difference could reach p < .05
_SUMMARY_HEADER = (
    *("system", "measure", "studies", "value", "low", "high"),
    *("difference", "difference_low", "difference_high", "p"),
)


class Estimate(NamedTuple):
    """What rests on too few patients has no interval, or no test."""

    value: float
    interval: Sequence[float] = ()  # of 95%
    p: float | None = None


class Summary(NamedTuple):
    raters: int
    studies: int
    shared: int  # studies with several raters
    systems: dict[str, dict[str, Estimate]]  # by system and rate
    minus_first: dict[str, dict[str, Estimate]]
    agreement: dict[str, Estimate]  # alpha, for those of COMPARED that vary


def summarise(sample: Sample, ratings: Iterable[Rating]) -> Summary | None:
    """A study counts once, as the mean over its raters. Intervals are by a bootstrap over patients."""
    if not (counted := _counted(ratings)):
        return None
    cases = {number: sample.cases[number - 1] for number in sorted({rating.number for rating in counted})}
    patients, names = [case.patient for case in cases.values()], list(sample.cases[0].reports)
    values = defaultdict[tuple[int, str], list[dict[str, float]]](list)  # by case and system, one for each rater
    for rating in counted:
        for name in names:
            values[rating.number, name].append(_values(rating, name))
    means = {
        name: np.array([[fmean(own[rate] for own in values[number, name]) for number in cases] for rate in RATES])
        for name in names
    }
    # A text that several systems wrote was rated once.
    shown = {n: {text: name for name, text in case.reports.items()}.values() for n, case in cases.items()}
    shared = [number for number in cases if len(values[number, names[0]]) > 1]
    units = {rate: [[[own[rate] for own in values[n, name]] for name in shown[n]] for n in shared] for rate in COMPARED}
    alphas = [alpha_measure(rate, own) for rate, own in units.items() if _vary(own)]
    return Summary(
        len({rating.person for rating in counted}),
        len(cases),
        len(shared),
        {name: _estimates(_measures(own), patients) for name, own in means.items()},
        {name: _differences(means[name], means[names[0]], patients) for name in names[1:]},
        _estimates(alphas, [cases[number].patient for number in shared]) if alphas else {},
    )


def _counted(ratings: Iterable[Rating]) -> list[Rating]:
    return [rating for rating in ratings if rating.finished and not rating.person.excluded]


def _values(rating: Rating, system: str) -> dict[str, float]:
    """By the names in RATES. Tied systems share the mean of their places, so 1, 1, 2 and 1, 1, 3 say the same."""
    own, ranks = rating.verdicts[system], [verdict.rank or 0 for verdict in rating.verdicts.values()]
    significant, rank = sum(own.counts[: len(KINDS)]), own.rank or 0
    better = sum(other < rank for other in ranks)
    place = better + (ranks.count(rank) + 1) / 2
    totals = (significant, sum(own.counts) - significant, int(not significant), place, int(not better))
    return dict(zip(RATES, (*totals, *own.counts), strict=True))


def _measures(means: np.ndarray) -> list[Measure]:
    """From [rates, studies]."""
    return list(map(Measure.mean, RATES, means))


def _estimates(measures: Sequence[Measure], patients: Sequence[str]) -> dict[str, Estimate]:
    intervals = intervals_of(measures, patients) if len(set(patients)) >= _FEWEST_FOR_INTERVALS else {}
    return {key: Estimate(value, intervals.get(key, ())) for key, value in scores_of(measures).items()}


def _differences(ours: np.ndarray, theirs: np.ndarray, patients: Sequence[str]) -> dict[str, Estimate]:
    """The test flips the sign of each patient's difference, since a bootstrap's p is too small on a few dozen."""
    differences = _estimates(_measures(ours - theirs), patients)
    if len(set(patients)) < _FEWEST_FOR_TESTS:
        return differences
    totals = (ours - theirs) @ (np.array(patients)[:, None] == np.unique(patients))
    test = stats.permutation_test([totals], np.sum, permutation_type="samples", axis=1, batch=500, random_state=0)
    return {rate: differences[rate]._replace(p=float(p)) for rate, p in zip(RATES, test.pvalue, strict=True)}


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


def rater_pages(file: RatingsFile) -> flask.Blueprint:
    pages = flask.Blueprint("raters", __name__)

    @pages.get("/raters")
    def listing(problem: str = "") -> str:
        finished = Counter(rating.person.id for rating in file.ratings() if rating.finished)
        return page("raters", file=file, raters=file.raters(), finished=finished, longest=LONGEST_NAME, problem=problem)

    @pages.post("/raters")
    def change() -> Response | tuple[str, int]:
        sent = flask.request.form
        rater, same_as = sent.get("rater", 0, int), sent.get("standing", None, int)
        if not file.sample.cases or (rater and rater not in file.raters()):
            flask.abort(404, "There is no such rater, or nothing to rate.")
        try:
            if not rater:
                file.add_rater(sent["name"])
            elif "renew" in sent:
                file.renew_link(rater)
            else:
                file.change_rater(rater, sent["name"], same_as, sent["standing"] == "excluded")
        except InputError as error:
            return listing(str(error)), 400
        return flask.redirect(flask.url_for(".listing"), 303)

    return pages


def summary_pages(file: RatingsFile) -> flask.Blueprint:
    pages, sample = flask.Blueprint("results", __name__), file.sample

    @pages.get("/summary")
    def summary() -> str:
        return page(
            "summary",
            summary=summarise(sample, file.ratings()),
            file=file,
            raters=file.raters(),
            control=NORMAL_NAME,
            fewest=(_FEWEST_FOR_INTERVALS, _FEWEST_FOR_TESTS),
            compared=COMPARED,
            severities=SEVERITIES,
            kinds=KINDS,
        )

    @pages.get("/summary.csv")
    def summary_table() -> flask.Response:
        return csv_response("summary.csv", _SUMMARY_HEADER, _summary_rows(sample, file.ratings()))

    @pages.get("/ratings.csv")
    def ratings_table() -> flask.Response:
        """What the summary counts, so that each of its figures is a weighted mean of one column."""
        counted, rows = _counted(file.ratings()), []
        raters = Counter(rating.number for rating in counted)
        for rating in sorted(counted, key=lambda rating: (rating.person.id, rating.number)):
            case = sample.cases[rating.number - 1]
            for system, verdict in rating.verdicts.items():
                place = (rating.person.name, case.study, case.patient, system, 1 / raters[rating.number])
                values = _values(rating, system).values()
                rows.append([*place, *values, verdict.rank, verdict.position, *case.reports[system]])
        header = ("rater", "study", "patient", "system", "weight", *RATES, "given_rank", "position", *Text._fields)
        return csv_response("ratings.csv", header, rows)

    @pages.get("/history.csv")
    def history_table() -> flask.Response:
        standing, rows = {rating.id for rating in _counted(file.ratings())}, []
        for rating in file.history():
            save = (rating.id, rating.time, rating.rater.name, int(rating.finished), int(rating.id in standing))
            study = sample.cases[rating.number - 1].study
            rows += [[*save, study, system, one.rank, *one.counts] for system, one in rating.verdicts.items()]
        header = ("save", "time", "rater", "finished", "counted", "study", "system", "given_rank", *COUNTS)
        return csv_response("history.csv", header, rows)

    return pages


def _summary_rows(sample: Sample, ratings: Iterable[Rating]) -> Iterator[list[Any]]:
    def cells(estimate: Estimate | None) -> list[float | None]:
        return [estimate.value, *(estimate.interval or (None, None)), estimate.p] if estimate else [None] * 4

    if summary := summarise(sample, ratings):
        for system, estimates in summary.systems.items():
            for rate, estimate in estimates.items():
                difference = summary.minus_first.get(system, {}).get(rate)
                yield [system, rate, summary.studies, *cells(estimate)[:3], *cells(difference)]
        for rate, estimate in summary.agreement.items():
            yield ["", f"alpha_{rate}", summary.shared, *cells(estimate)[:3], *cells(None)]
    for reason, studies in sample.left_out.items():
        yield ["", f"left out, as {reason}", studies, *[None] * 7]
