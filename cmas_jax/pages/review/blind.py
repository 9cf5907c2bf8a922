"""The blind rating: how its sample is drawn, and the pages that a rater sees, which name no system and no study."""

import logging
import unicodedata
from collections import defaultdict
from typing import Any

import flask
from werkzeug import Response

from cmas_jax.data.study import SECTIONS
from cmas_jax.io.files import fingerprint
from cmas_jax.metrics.fixed_report import best_fixed_report
from cmas_jax.pages.review.collection import FIXED_NAME, REFERENCE_NAME, Collection
from cmas_jax.pages.review.ratings import COUNTS, KINDS, SEVERITIES, Case, Rating, RatingsFile, Sample, Text
from cmas_jax.pages.review.responses import image_response, page
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import default_protocol, join_sentences, sentence_words, write_sentence

_logger = logging.getLogger(__name__)


def draw_sample(collection: Collection, size: int, seed: int) -> Sample:
    """A report that lacked a section would stand out, so only the sections that all systems write are rated."""
    systems, language = collection.systems, collection.run.language
    sections = [section for section in SECTIONS if all(section in system.sections for system in systems)]
    whole = [
        study
        for study in collection.studies
        if sections and all(map(study.text, sections)) and all(study.id in system.reports for system in systems)
    ]
    if not whole:
        return Sample(seed, [])
    fixed, cases = _fixed_report(collection, sections), []
    # Sorted by hash, the sample is the same under every NumPy, and a larger one begins with the smaller.
    for study in sorted(whole, key=lambda study: fingerprint(seed, study.id))[:size]:
        reports = {system.name: system.reports[study.id] for system in systems}
        reports |= {REFERENCE_NAME: {section: study.text(section) for section in sections}} | fixed
        texts = {name: Text(**{s: _plain(own[s], language) for s in sections}) for name, own in reports.items()}
        cases.append(Case(study.id, study.patient, texts))
    return Sample(seed, cases)


def _fixed_report(collection: Collection, sections: list[str]) -> dict[str, dict[str, str]]:
    """Chosen as the run's own control is, on the first section."""
    run, first, studies = collection.run, sections[0], collection.archive.values()
    training = [study for study in studies if study.split == "train" and all(map(study.text, sections))]
    if not training:
        _logger.warning("The archive has no training reports, so the blind rating has no fixed report.")
        return {}
    candidates = [study.text(first) for study in training]
    judges = [study.text(first) for study in studies if study.split == "validation" and study.text(first)]
    protocol = default_protocol(run.language) if run.config.eval.protocol == "auto" else run.config.eval.protocol
    chosen = training[candidates.index(best_fixed_report(candidates, judges or candidates, protocol))]
    return {FIXED_NAME: {section: chosen.text(section) for section in sections}}


def _plain(text: str, language: str) -> str:
    """Written as a model writes, since capitals, list numbers and spacing would give the radiologist away."""
    sentences = split_sentences(text, language)
    return join_sentences((write_sentence(sentence_words(one, language), language) for one in sentences), language)


_LONGEST_NAME = 60
_MOST_ERRORS = 9  # of one kind in one report, so that a count is one key


def rating_pages(collection: Collection, file: RatingsFile) -> flask.Blueprint:
    pages, sample = flask.Blueprint("rate", __name__, url_prefix="/rate"), file.sample
    numbers = range(1, len(sample.cases) + 1)

    def case_of(number: int) -> Case:
        return sample.cases[number - 1] if number in numbers else flask.abort(404, "The sample has no such study.")

    def progress() -> dict[str, set[int]]:
        """The cases that each rater has finished."""
        finished = defaultdict[str, set[int]](set)
        for rating in file.read():
            finished[rating.rater].update([rating.number] if rating.finished else [])
        return finished

    @pages.get("")
    def start() -> str:
        return page("raters", progress=progress(), total=len(numbers), longest_name=_LONGEST_NAME)

    @pages.get("/next")
    def resume() -> str | Response:
        """The first unfinished case, looking on from the one that the rater has just left."""
        rater, after = _asked_rater(), flask.request.args.get("after", 0, int)
        if left := set(numbers) - progress()[rater]:
            number = min(left, key=lambda number: (number <= after, number))
            return flask.redirect(flask.url_for(".form", number=number, rater=rater))
        return page("finished", rater=rater, total=len(numbers))

    @pages.get("/<int:number>")
    def form(number: int) -> str:
        rater, case = _asked_rater(), case_of(number)
        own = [rating for rating in file.read() if rating.rater == rater]
        texts = sample.shown(number, rater)
        return page(
            "case",
            rater=rater,
            number=number,
            total=len(numbers),
            finished={rating.number for rating in own if rating.finished},
            views=collection.archive[case.study].images,
            sections=case.sections(),
            texts=texts,
            seal=fingerprint(texts),
            saved={rating.position: rating for rating in own if rating.number == number},
            severities=SEVERITIES,
            kinds=KINDS,
        )

    @pages.put("/<int:number>")
    def save(number: int) -> tuple[str, int]:
        rater, case = _asked_rater(), case_of(number)
        texts = sample.shown(number, rater)
        finished, given = _checked(flask.request.get_json(), fingerprint(texts), len(texts))
        positions = {system: texts.index(text) for system, text in case.reports.items()}
        file.save([Rating(rater, number, name, at + 1, finished, *given[at]) for name, at in positions.items()])
        return "", 204

    @pages.get("/<int:number>/image")
    def image(number: int) -> flask.Response:
        return image_response(collection.archive[case_of(number).study], flask.request.args.get("view", 1, int))

    return pages


def _asked_rater() -> str:
    name = " ".join(unicodedata.normalize("NFKC", flask.request.args.get("rater", "")).split())
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        flask.abort(400, f"Give your name or initials, in at most {_LONGEST_NAME} characters.")
    return name


def _checked(sent: Any, seal: str, reports: int) -> tuple[bool, list[tuple[int | None, tuple[int, ...]]]]:
    """Whether the case is finished, and each report's rank and counts."""

    def within(value: object, low: int, high: int) -> bool:
        return type(value) is int and low <= value <= high

    def is_sound(report: object, finished: bool) -> bool:
        match report:
            case {"rank": rank, "counts": [*counts]} if within(rank, 1, reports) or (rank is None and not finished):
                return len(counts) == len(COUNTS) and all(within(count, 0, _MOST_ERRORS) for count in counts)
        return False

    match sent:
        case {"seal": other} if other != seal:
            flask.abort(409, "The app was started again with other reports. Reload this page.")
        case {"seal": _, "finished": bool(finished), "reports": [*given]} if len(given) == reports:
            if all(is_sound(report, finished) for report in given):
                return finished, [(report["rank"], tuple(report["counts"])) for report in given]
    flask.abort(400, f"Each report needs a rank from 1 to {reports}, and counts from 0 to {_MOST_ERRORS}.")
