"""The blind rating: how its sample is drawn, and the pages that a rater sees, which name no system and no study."""

import hmac
import logging
import math
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import flask
from werkzeug import Response

from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.io.files import fingerprint
from cmas_jax.pages.review.collection import NORMAL_NAME, REFERENCE_NAME, Collection
from cmas_jax.pages.review.ratings import (
    COUNTS,
    KINDS,
    SEVERITIES,
    Case,
    Rating,
    RatingsFile,
    Sample,
    StaleSaveError,
    Text,
    Verdict,
)
from cmas_jax.pages.review.responses import image_response, page
from cmas_jax.text.faults import BLANK
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import join_sentences, write_sentence

_logger = logging.getLogger(__name__)

_MOST_ERRORS = 99  # of one kind in one report
_HALF_WIDTH = re.compile(r"(?<!\d)[,:]|[,:](?!\d)|[()]")  # Chinese is written with these at full width
_WORD = re.compile(r"[A-Za-z][A-Za-z\d]*")
# What shows that a radiologist wrote a report, since the systems saw only today's images. The words are model-labelled.
_GIVEAWAYS = {
    "the reference holds a de-identification blank": BLANK,
    "the reference speaks of an earlier study": re.compile(
        r"\b(?:stable|unchanged|again|interval|since|priors?|previous(?:ly)?|earlier|compar(?:ed?|isons?)|remains?|new"
        r"|persist(?:s|ent|ently)|improv\w+|worsen\w+|resolv\w+|redemonstrat\w+|no longer|no (?:\w+ )?change)\b"
        r"|较前|同前|前片|前次|上次|之前|先前|以前|旧片|相比|对比|稳定|再次|(?:无|未见|没有)(?:明显)?变化",
        re.IGNORECASE,
    ),
}


def draw_sample(collection: Collection, size: int, seed: int, any_reference: bool = False) -> Sample:
    """With `any_reference`, even a study whose reference gives its author away may be drawn."""
    sections, systems = collection.shared_sections, collection.systems  # a report that lacked one would stand out

    def reference(study: Study) -> dict[str, str]:
        return {section: study.text(section) for section in sections}

    def gap(study: Study) -> str:
        if not (sections and all(study.id in system.reports for system in systems)):
            return "not every system wrote a report with the same section"
        if not all(reference(study).values()):
            return "the reference lacks a section"
        return "" if all(study.images) else "an image is missing"

    def is_normal(study: Study) -> bool:
        labelled = (collection.run.labeller.label(text, section) for section, text in reference(study).items())
        return not any(sentence.abnormal for report in labelled for sentence in report.sentences)

    def shuffled(studies: Iterable[Study]) -> list[Study]:
        return sorted(studies, key=lambda study: fingerprint(seed, study.id))  # the same under every NumPy

    whole = shuffled(study for study in collection.studies if not gap(study))
    reasons = {s.id: gap(s) or ("" if any_reference else _giveaway(reference(s))) for s in collection.studies}
    fit = {study.id for study in whole if not reasons[study.id]}
    dealt = _in_shares([[study.id for study in whole if is_normal(study) == kind] for kind in (False, True)], fit)
    reasons |= dict.fromkeys(fit.difference(dealt), "the share of normal studies had to be kept")
    if len(dealt) < size and systems:
        _logger.warning("Only %d studies can be rated blind. The app's Summary says what is left out.", len(dealt))

    style, cases = HouseStyle(map(reference, whole), collection.run.language), []
    for study in shuffled(collection.archive[study] for study in dealt[:size]):
        reports = {system.name: system.reports[study.id] for system in systems} | {REFERENCE_NAME: reference(study)}
        texts = {name: style.applied({section: own[section] for section in sections}) for name, own in reports.items()}
        cases.append(Case(study.id, study.patient, texts))

    # The control never looks at the image. One fixed report would soon be known, so each case gets another.
    controls: list[Text] = []
    for study in shuffled(study for study in collection.archive.values() if study.split == "train"):
        own = reference(study)
        is_fit = len(controls) < len(cases) and all(own.values()) and not _giveaway(own) and is_normal(study)
        if is_fit and (text := style.applied(own)) not in controls:
            controls.append(text)
    if len(controls) == len(cases):
        for case, text in zip(cases, controls, strict=True):
            case.reports[NORMAL_NAME] = text
    else:
        _logger.warning("The archive has too few different normal training reports, so the rating has no control.")
    return Sample(seed, cases, dict(Counter(filter(None, reasons.values())).most_common()))


def _in_shares(groups: Iterable[Sequence[str]], fit: Container[str]) -> list[str]:
    """Deals the fit studies from each group in turn, in the shares of the whole groups, until one group runs out.

    Abnormal reports are longer and hold more giveaways, so leaving those out would otherwise make a sample easier.
    """
    turns, end = dict[str, float](), math.inf
    for group in filter(None, groups):
        own = [study for study in group if study in fit]
        turns |= {study: (place + 0.5) / len(group) for place, study in enumerate(own)}
        end = min(end, (len(own) + 0.5) / len(group))
    return [study for study in sorted(turns, key=turns.__getitem__) if turns[study] <= end]


def _giveaway(report: Mapping[str, str]) -> str:
    return next((reason for reason, pattern in _GIVEAWAYS.items() if any(map(pattern.search, report.values()))), "")


class HouseStyle:
    """One look for every report, since capitals, list numbers and spacing would give its author away.

    A word gets the capitals that the references usually give it, so a model's "copd" becomes their "COPD".
    """

    def __init__(self, references: Iterable[Mapping[str, str]], language: str) -> None:
        self._language = language
        texts = (text for reference in references for text in reference.values())
        sentences = (sentence for text in texts for sentence in split_sentences(text, language))
        counts = Counter(_uncapitalised(word) for sentence in sentences for word in _WORD.finditer(sentence))
        self._usual = {word.lower(): word for word, _ in reversed(counts.most_common())}

    def applied(self, report: Mapping[str, str]) -> Text:
        written = {
            section: join_sentences(map(self._sentence, split_sentences(text, self._language)), self._language)
            for section, text in report.items()
        }
        return Text(**written)

    def _sentence(self, sentence: str) -> str:
        shouts = sum(map(str.isupper, sentence)) > sum(map(str.islower, sentence))

        def respelt(match: re.Match[str]) -> str:
            word = _uncapitalised(match)  # other capitals may carry meaning, as in "AS" for aortic stenosis
            return self._usual.get(word.lower(), word) if shouts or word.islower() else word

        if self._language == "zh":
            sentence = _HALF_WIDTH.sub(lambda mark: "，：（）"[",:()".index(mark[0])], sentence)
        return write_sentence([_WORD.sub(respelt, sentence).rstrip(" .。")], self._language)


def _uncapitalised(word: re.Match[str]) -> str:
    """Without the capital that only starts a sentence."""
    return word[0].lower() if word.start() == 0 and word[0].istitle() else word[0]


def rating_pages(collection: Collection, file: RatingsFile) -> flask.Blueprint:
    """A rater's link is part of each address, and never a cookie, so every tab keeps its own rater."""
    pages, sample = flask.Blueprint("rate", __name__, url_prefix="/rate/<link>"), file.sample
    numbers = range(1, len(sample.cases) + 1)

    @pages.url_value_preprocessor
    def admit(_: str | None, values: Any) -> None:
        raters, link = file.raters(), values.pop("link").encode()
        rater = next(
            (one for one in raters.values() if one.link and hmac.compare_digest(one.link.encode(), link)), None
        )
        if not rater:
            flask.abort(403, "There is no such link. It was replaced, or the ratings file has moved. Ask its sender.")
        if raters[rater.person].excluded:
            flask.abort(403, "This link has been closed. Ask whoever sent it to you.")
        flask.g.rater = rater

    @pages.url_defaults
    def add_link(_: str, values: dict[str, Any]) -> None:
        if "link" not in values:
            values["link"] = flask.g.rater.link

    def case_of(number: int) -> Case:
        return sample.cases[number - 1] if number in numbers else flask.abort(404, "The sample has no such study.")

    def own_ratings() -> dict[int, Rating]:
        return {rating.number: rating for rating in file.ratings() if rating.person.id == flask.g.rater.person}

    def finished_cases() -> set[int]:
        return {number for number, rating in own_ratings().items() if rating.finished}

    @pages.get("")
    def start() -> str:
        return page("start", rater=flask.g.rater, finished=finished_cases(), total=len(numbers))

    @pages.get("/next")
    def resume() -> Response:
        """The first unfinished case, looking on from the one that the rater has just left."""
        after, left = flask.request.args.get("after", 0, int), set(numbers) - finished_cases()
        number = min(left, key=lambda number: (number <= after, number), default=None)
        return flask.redirect(flask.url_for(".form", number=number) if number else flask.url_for(".start"))

    @pages.get("/<int:number>")
    def form(number: int) -> str:
        case, rating = case_of(number), own_ratings().get(number)
        return page(
            "case",
            rater=flask.g.rater,
            number=number,
            total=len(numbers),
            finished=finished_cases(),
            views=collection.archive[case.study].images,
            sections=[section for section in SECTIONS if getattr(case.reports[REFERENCE_NAME], section)],
            texts=sample.shown(number, flask.g.rater.id),
            rating_id=rating.id if rating else 0,
            saved={case.reports[system]: verdict for system, verdict in rating.verdicts.items()} if rating else {},
            severities=SEVERITIES,
            kinds=KINDS,
        )

    @pages.put("/<int:number>")
    def save(number: int) -> str:
        case, texts = case_of(number), sample.shown(number, flask.g.rater.id)
        replaces, finished, given = _checked(flask.request.get_json(), len(texts))
        verdicts = {system: given[texts.index(text)] for system, text in case.reports.items()}
        try:
            return str(file.save(flask.g.rater, number, finished, verdicts, replaces))
        except StaleSaveError:
            flask.abort(409, "This study was changed in another tab or window.")

    @pages.get("/<int:number>/image")
    def image(number: int) -> flask.Response:
        return image_response(collection.archive[case_of(number).study], flask.request.args.get("view", 1, int))

    return pages


def _checked(sent: Any, reports: int) -> tuple[int, bool, list[Verdict]]:
    """The id of the rating that the page showed, whether the case is finished, and a verdict on each report."""

    def within(value: object, low: int, high: int) -> bool:
        return type(value) is int and low <= value <= high

    def is_sound(report: object, finished: bool) -> bool:
        match report:
            case {"rank": rank, "counts": [*counts]} if within(rank, 1, reports) or (rank is None and not finished):
                return len(counts) == len(COUNTS) and all(within(count, 0, _MOST_ERRORS) for count in counts)
        return False

    match sent:
        case {"replaces": int(replaces), "finished": bool(finished), "reports": [*given]} if len(given) == reports:
            if all(is_sound(report, finished) for report in given):
                verdicts = [Verdict(at, one["rank"], tuple(one["counts"])) for at, one in enumerate(given, 1)]
                return replaces, finished, verdicts
    flask.abort(400, f"Each report needs a rank from 1 to {reports}, and counts from 0 to {_MOST_ERRORS}.")
