"""The side and the zone that a sentence gives each of its findings."""

import functools
import itertools
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

Span = tuple[int, int]

SIDES = (None, "left", "right", "bilateral")
ZONES = (None, "upper", "middle", "lower")
PLACES = tuple(itertools.product(SIDES, ZONES))  # arrays hold 1 + a place's index, and 0 for a term that is absent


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


class Places:
    def __init__(self, language: str) -> None:
        file = resources.files("cmas_jax.text").joinpath("resources/places.toml")
        content = tomllib.loads(file.read_text(encoding="utf-8"))
        rules, edge = content[language], r"(?<![^ ])(?:{})(?![^ ])" if language == "en" else "{}"
        self.unplaced, self._independent = content["unplaced"], content["independent"]
        self._ignored, self._separators, self._explanations, self._plurals = (
            re.compile(edge.format("|".join(rules[key]))) for key in ("ignore", "separators", "explanations", "plurals")
        )
        self._links = re.compile(edge.format("|".join(rules["separators"] + rules["filler"])))
        self._unfinished = re.compile(f"(?:{'|'.join(rules['unfinished'])}) ?$")
        self._sides, self._zones = (
            {name: re.compile(edge.format("|".join(patterns))) for name, patterns in rules[key].items()}
            for key in ("sides", "zones")
        )

    def place(self, form: str, term: str, span: Span, all_spans: Sequence[Span]) -> Mention:
        """The mention at `span` of `form`. `all_spans` has every mention, as a denied one keeps its words too."""
        if term in self.unplaced:
            return Mention(term, None, None)
        form = self._ignored.sub(lambda match: "_" * len(match[0]), form)
        phrases = self._phrases(form, all_spans)
        index = next(n for n, (_, end) in enumerate(phrases) if span[0] < end)
        sources = [phrases[index]]
        if term not in self._independent:
            sources += self._lenders(form, phrases, index, all_spans)
        for source in sources:
            sides, zones = _named(self._sides, form, source), _named(self._zones, form, source)
            if not sides and self._plurals.search(form, *source):
                sides = {"bilateral"}
            if sides or zones:
                return Mention(term, joint_side(sides), zones.pop() if len(zones) == 1 else None)
        return Mention(term, None, None)

    def _phrases(self, form: str, spans: Sequence[Span]) -> list[Span]:
        """One for each finding, or run of findings with no separator among them."""
        cuts = []
        ordered = sorted(spans)
        for end, (start, _) in zip(itertools.accumulate((end for _, end in ordered), max), ordered[1:], strict=False):
            marks = [mark.start() for mark in self._separators.finditer(form, end, max(end, start))]
            # In "a nodule, and left and right effusions", the last "and" joins two places and parts nothing.
            apart = [mark for mark in marks if not self._unfinished.search(form, end, mark)]
            cuts += (apart or marks)[-1:]
        return list(itertools.pairwise([0, *cuts, len(form)]))

    def _lenders(self, form: str, phrases: Sequence[Span], index: int, spans: Sequence[Span]) -> list[Span]:
        """Where a finding with no place of its own finds one: "left scarring and atelectasis", or the reverse."""
        lenders = []
        for earlier, own in reversed(list(itertools.pairwise(phrases[: index + 1]))):
            first = min(start for start, _ in spans if start >= own[0])
            lead_in = self._links.sub("", form[own[0] : first]).strip()
            if lead_in and not self._explanations.search(form, max(own[0] - 12, 0), own[1]):
                break
            lenders.append(earlier)
        for own, later in itertools.pairwise(phrases[index:]):
            first, end = min(span for span in spans if span[0] >= later[0])
            if self._links.sub("", form[max(e for _, e in spans if e <= own[1]) : first]).strip():
                break
            lenders.append((end, later[1]))
        return lenders


@functools.cache
def places_of(language: str) -> Places:
    return Places(language)


def _named(patterns: Mapping[str, re.Pattern[str]], form: str, span: Span) -> set[str]:
    return {name for name, pattern in patterns.items() if pattern.search(form, *span)}
