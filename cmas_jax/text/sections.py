"""Findings and Impression, found in a whole report by their headings."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cmas_jax.text.chinese import simplified
from cmas_jax.text.headings import INDICATION, VIEWS, Heading, find_headings

_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060\ufeff]"
)
# As HL7, JSON, Excel and HTML write a line's end.
_EXPORTED_BREAK = re.compile(
    r"\\\.(?:br|sp ?\d?)\\|\\X0D\\\\X0A\\|\\X(?:0D0A|0D|0A)\\|\\r\\n|\\[rn]|_x000D_\r?\n?|_x000A_"
    r"|(?i:<br ?/?>|</?(?:p|div|h[1-6])>|</?[uo]l>|<li>)"
)
_MARKUP = re.compile(r"</?(?:b|i|u|em|strong|li)>|\*\*+|^ ?(?:#+ |[*•-] (?=\**[A-Z][a-z])|[-_=*]{5,}$)", re.MULTILINE)
_ENTITY = re.compile(r"&(?:[a-z]{2,6}|#\d{1,5}|#x[\dA-Fa-f]{1,4});")
# A line end matters only where it alone parts two sentences.
_WRAP = re.compile(r"(?<=[.,;:!?])\n|\n(?=[a-z])")
_CHINESE_WRAP = re.compile(r"(?<=[。，、；：！？])\n")
_FINAL_REPORT = re.compile(r"^FINAL REPORT$", re.MULTILINE)  # MIMIC-CXR's. Provisional reads and addenda precede it
_NOTHING = re.compile(r"(?:none|n/?a|nan|null|not (?:provided|available)|无|無|_+)[.。]?", re.IGNORECASE)
_FRONT_END = re.compile(r"\n\n|(?<=\ANone\.)\s")
_STOP = re.compile(r"[.。]")


class CutReport(NamedTuple):
    findings: str
    impression: str
    left_out: int  # characters in neither section, the headings not counted
    headed: bool  # whether a heading opened Findings or Impression
    indication: str = ""  # under headings such as History. It counts as left out


def tidy(text: str) -> str:
    """The same wording, whatever its spacing and line wraps. Text with no letter or digit is empty."""
    text = _without_blank_lines(_lines(text))
    if "\n" in text:
        text = _CHINESE_WRAP.sub("", _WRAP.sub(" ", text))
    return text if any(map(str.isalnum, text)) else ""


def cut_report(text: str, unheaded: str = "findings") -> CutReport:
    """Cuts a whole report, or the cell of one section, at its headings. "Findings: None" gives no Findings.

    Text under no heading belongs to the section `unheaded`, so an Impression column is read with
    `cut_report(cell, "impression").impression`.
    """
    parts: dict[str, list[str]] = defaultdict(list)
    for kind, part in _parts(_lines(_MARKUP.sub("", _lines(text))), unheaded):
        if any(map(str.isalnum, part)) or _NOTHING.fullmatch(part.strip()):
            parts[kind].append(_without_blank_lines(part))
    headed = bool(parts["findings"] or parts["impression"])
    for name in ("views", "body", "opening"):
        if not parts[unheaded]:
            parts[unheaded] = parts.pop(name, [])
    findings, impression = (
        "\n".join(part for part in parts.pop(name, []) if not (headed and _NOTHING.fullmatch(part)))
        for name in ("findings", "impression")
    )
    indication = "\n".join(part for part in parts.pop("indication", []) if not _NOTHING.fullmatch(part))
    left_out = sum(len(part) for rest in parts.values() for part in rest)
    return CutReport(findings, impression, left_out, headed, indication)


def _lines(text: str) -> str:
    text = _EXPORTED_BREAK.sub("\n", _ENTITY.sub(lambda entity: html.unescape(entity[0]), text))
    text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
    return "\n".join(" ".join(line.split()) for line in text.splitlines())


def _without_blank_lines(text: str) -> str:
    return "\n".join(filter(None, text.strip().split("\n")))


def _parts(text: str, unheaded: str) -> Iterator[tuple[str, str]]:
    """Each stretch between headings, with its kind. "body" is the radiologist's text where no heading opens it.

    An "indication" repeats a stretch of the front, up to where the radiologist's text could begin.
    """
    if final := _FINAL_REPORT.search(text):
        yield "back", text[: final.start()]
        text = text[final.end() :]
    kind, title, start = "opening", "", 0
    for heading in [*find_headings(simplified(text)), Heading(len(text), len(text), "", "back")]:
        part = text[start : heading.start]
        following = _opens(heading, kind, part, bool(final), unheaded)
        if not following:
            continue
        if kind == "front" and INDICATION.search(title):
            yield "indication", _FRONT_END.split(part.strip(), maxsplit=1)[0]
        if kind == "front" and following != "front":
            yield from zip(("front", "body"), _FRONT_END.split(part.strip(), maxsplit=1), strict=False)
        elif kind in ("opening", "views") and following == "front" and _is_title(part, kind, bool(final)):
            yield "front", part
        else:
            yield kind, part
        kind, title, start = following, heading.title, heading.start if following == "body" else heading.end


def _is_title(part: str, kind: str, is_mimic: bool) -> bool:
    """Whether what stands above the history only names the examination."""
    is_sentence = bool(_STOP.search(part)) and not (is_mimic and part.isupper())
    return not is_sentence and (is_mimic or kind == "views" or bool(VIEWS.search(part)))


def _opens(heading: Heading, current: str, part: str, is_mimic: bool, unheaded: str) -> str:
    """The kind of text that follows `heading`, or "" if the heading is only a part of the `current` text."""
    capitals, begun = heading.title.isupper(), bool(part.strip())
    match heading.kind:
        case "both":
            return "impression" if is_mimic else unheaded
        case "views" if current == "front":
            return "views" if begun else ""
        case "views" if current == "impression":
            return "views" if capitals and begun and is_mimic else ""
        case "views" if current == "opening":
            return "views" if capitals and (is_mimic or not _STOP.search(part)) else ""
        case "views":
            return current if capitals and not begun else ""
        case "part":
            return "body" if current == "front" and begun and part.endswith("\n") else ""
        case "remark":
            return "back" if capitals or current == "impression" else ""
        case "unknown":
            apart = is_mimic or (current == "impression" and part.endswith("\n\n"))
            after = "front" if current in ("opening", "front") else "back"
            return after if capitals and begun and apart and part.endswith("\n") else ""
    return heading.kind
