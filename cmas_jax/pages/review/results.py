"""The summary of the ratings, as a page and as CSV."""

from collections.abc import Iterator

import flask

from cmas_jax.pages.review.ratings import COUNTS, KINDS, SEVERITIES, RatingsFile
from cmas_jax.pages.review.responses import csv_response, page
from cmas_jax.pages.review.summary import COMPARED, RATES, Summary, summarise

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
