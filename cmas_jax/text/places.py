"""The side and the zone that a sentence gives each of its findings."""

import bisect
import functools
import itertools
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cmas_jax.text.language import RESOURCES
from cmas_jax.text.lexicon import any_of

Span = tuple[int, int]
Place = tuple[str | None, str | None]  # a side and a zone

SIDES = (None, "left", "right", "bilateral")
ZONES = (None, "upper", "middle", "lower")
PLACES = tuple(itertools.product(SIDES, ZONES))  # arrays hold 1 + a place's index, and 0 for a term that is absent

_LOOK_BACK = 12  # characters: enough for the word before a separator


class Mention(NamedTuple):
    term: str
    side: str | None  # the patient's: "left", "right" or "bilateral"
    zone: str | None  # "upper", "middle" or "lower"


def joint_side(sides: Iterable[str | None]) -> str | None:
    """A left and a right make "bilateral"."""
    named = set(filter(None, sides))
    return "bilateral" if len(named) > 1 else next(iter(named), None)


def joint_places(mentions: Iterable[Mention]) -> dict[str, int]:
    """Each term's place over all of its mentions, as arrays hold it. Two zones make none."""
    by_term = defaultdict(list)
    for mention in mentions:
        by_term[mention.term].append(mention)
    places = {}
    for term, own in by_term.items():
        zones = {mention.zone for mention in own if mention.zone}
        places[term] = 1 + PLACES.index((joint_side(m.side for m in own), zones.pop() if len(zones) == 1 else None))
    return places


class _Phrase(NamedTuple):
    """The words of one finding, or of a run of findings with no separator among them."""

    start: int
    first: Span  # of its first finding
    findings_end: int
    end: int


class Places:
    def __init__(self, language: str) -> None:
        content = tomllib.loads((RESOURCES / "places.toml").read_text(encoding="utf-8"))
        rules = content[language]
        self.unplaced, self._independent = content["unplaced"], content["independent"]
        self._ignored, self._separators, self._explanations, self._plurals = (
            any_of(rules[key], language) for key in ("ignore", "separators", "explanations", "plurals")
        )
        self._links = any_of(rules["separators"] + rules["filler"], language)
        self._unfinished = any_of([f"{pattern} ?$" for pattern in rules["unfinished"]], language)
        self._sides, self._zones = (
            {name: any_of(patterns, language) for name, patterns in rules[key].items()} for key in ("sides", "zones")
        )

    def place(self, form: str, findings: Sequence[tuple[Span, str]]) -> Iterator[Mention]:
        """Places each term that `form` names. They come in order, the denied too, as those keep their own words."""
        form = self._ignored.sub(lambda match: "_" * len(match[0]), form)
        phrases = self._phrases(form, [span for span, _ in findings])
        own = [self._stated(form, phrase.start, phrase.end) for phrase in phrases]
        shared, starts = self._shared(form, phrases, own), [phrase.start for phrase in phrases]
        for (start, _), term in findings:
            place = (own if term in self._independent else shared)[bisect.bisect_right(starts, start) - 1]
            yield Mention(term, *place) if place and term not in self.unplaced else Mention(term, None, None)

    def _phrases(self, form: str, spans: Sequence[Span]) -> list[_Phrase]:
        phrases = [_Phrase(0, spans[0], spans[0][1], len(form))]
        for start, end in spans[1:]:
            gap = phrases[-1].findings_end
            marks = [mark.start() for mark in self._separators.finditer(form, gap, max(gap, start))]
            # In "a nodule, and left and right effusions", the last "and" joins two places and parts nothing.
            apart = [mark for mark in marks if not self._unfinished.search(form, max(gap, mark - _LOOK_BACK), mark)]
            if marks:
                cut = (apart or marks)[-1]
                phrases[-1:] = [phrases[-1]._replace(end=cut), _Phrase(cut, (start, end), end, len(form))]
            else:
                phrases[-1] = phrases[-1]._replace(findings_end=max(gap, end))
        return phrases

    def _stated(self, form: str, start: int, end: int) -> Place | None:
        sides, zones = (
            {name for name, pattern in patterns.items() if pattern.search(form, start, end)}
            for patterns in (self._sides, self._zones)
        )
        if not sides and self._plurals.search(form, start, end):
            sides = {"bilateral"}
        return (joint_side(sides), zones.pop() if len(zones) == 1 else None) if sides or zones else None

    def _shared(self, form: str, phrases: Sequence[_Phrase], own: Sequence[Place | None]) -> list[Place | None]:
        """A phrase with no place takes its neighbour's: "left scarring and atelectasis", or the reverse."""
        places = list(own)
        for index, phrase in enumerate(phrases[1:], 1):
            explains = self._explanations.search(form, max(phrase.start - _LOOK_BACK, 0), phrase.end)
            if explains or self._only_links(form[phrase.start : phrase.first[0]]):
                places[index] = places[index] or places[index - 1]
        trailing = None  # the place that follows the list: "scarring and atelectasis at the left base"
        for index in reversed(range(len(phrases) - 1)):
            later = phrases[index + 1]
            listed = self._only_links(form[phrases[index].findings_end : later.first[0]])
            trailing = (self._stated(form, later.first[1], later.end) or trailing) if listed else None
            places[index] = places[index] or trailing
        return places

    def _only_links(self, words: str) -> bool:
        return not self._links.sub("", words).strip()


@functools.cache
def places_of(language: str) -> Places:
    return Places(language)
