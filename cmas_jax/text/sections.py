"""Findings and Impression, found in a whole report by their headings.

MIMIC-CXR's headings follow the section rules of MIT-LCP/mimic-cxr.
"""

import difflib
import functools
import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cmas_jax.text.language import simplified
from cmas_jax.text.sentences import has_full_stop, join_denied_lists

_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060\ufeff]"
)
# As HL7, JSON, Excel and HTML write a line's end.
_EXPORTED_BREAK = re.compile(
    r"\\\.(?:br|sp ?\d?)\\|\\X0D\\\\X0A\\|\\X(?:0D0A|0D|0A)\\|\\r\\n|\\[rn]|_x000D_\r?\n?|_x000A_"
    r"|(?i:<br ?/?>|</?(?:p|div|h[1-6])>|</?[uo]l>|<li>)"
)
# markup.py removes tags first, but they come back when `&lt;b&gt;` is decoded. Headings are sought in raw text, too.
_MARKUP = re.compile(r"</?(?:b|i|u|em|strong|li)>|\*\*+|^ ?(?:#+ |[*•-] (?=\**[A-Z][a-z])|[-_=*]{5,}$)", re.MULTILINE)
_ENTITY = re.compile(r"&(?:[a-z]{2,6}|#\d{1,5}|#x[\dA-Fa-f]{1,4});")
# A line end matters only where it alone parts two sentences.
_WRAP = re.compile(r"(?<=[.,;:!?])\n")
_PROSE_WRAP = re.compile(rf"{_WRAP.pattern}|\n(?=[a-z])")
_CHINESE_WRAP = re.compile(r"(?<=[。，、；：！？])\n")
_FINAL_REPORT = re.compile(r"^FINAL REPORT$", re.MULTILINE)  # MIMIC-CXR's. Provisional reads and addenda precede it
_NOTHING = re.compile(r"(?:none|n/?a|nan|null|not (?:provided|available)|无|無|_+)[.。]?", re.IGNORECASE)
_FRONT_END = re.compile(r"\n\n|(?<=\ANone\.)\s")
_STOP = re.compile(r"[.。]")

# "front" comes before the radiologist's own text, and "back" after it. Neither is used.
_ENGLISH = {
    "both": r"findings?(?: and | & | ?/ ?)(?:impressions?|conclusions?)",
    "findings": r"(?:(?:key|main|imaging|radiographic|radiological|x-ray) )?(?:findings?|observations)|description",
    "impression": r"(?:(?:overall|final|radiological) )?(?:impressions?|conclusions?)|opinion|summary",
    "front": r"final report|exam|examination|type of examination|study|procedure|technique|indications?|history"
    r"|(?:clinical|patient) (?:history|indications?|information|details|data|notes|question|profile|context)"
    r"|comparisons?(?: (?:exam|film|study))?"
    r"|reference exam|reason for (?:this )?(?:exam|examination|study)",
    "back": r"(?:final )?addendum|wet ?read|recommendations?|recommendation\(s\)|notification"
    r"|(?:electronically )?signed(?: by)?|dictated by|reported by|radiologist"
    r"|adv(?:ice|ised?)?|next steps",
}
_CHINESE = {
    "both": "(?:影像)?所见[及和与](?:印象|诊断|结论)",
    "findings": r"(?:检查|影像学?|[Xx][线光]|放射学?)(?:所见|表现|描述|发现)|所见|描述",
    "impression": r"诊断(?:意见|结论|印象|提示|结果)|(?:影像学?|[Xx]线|放射学?)(?:诊断|结论|印象)|检查(?:结论|提示)"
    r"|印象|结论|诊断|意见",
    "front": r"临床(?:诊断|病史|资料|信息)|病史|主诉|检查(?:方法|技术|部位|项目|名称|日期|时间|目的)|姓名|性别|年龄",
    "back": r"(?:报告|审核|诊断)(?:医[师生]|日期|时间)|备注",
}
_KINDS = {kind: re.compile(f"{_ENGLISH[kind]}|{_CHINESE[kind]}", re.IGNORECASE) for kind in _ENGLISH}
_ANY = f"(?i:{'|'.join(_ENGLISH.values())})|{'|'.join(_CHINESE.values())}"
_WITHIN_CHINESE = "检查所见|影像学?(?:所见|表现|诊断)|诊断(?:意见|结论)"  # headings even with no stop before them
_AFTER_STOP = "(?:(?<=[.;。；])|(?<=[.;。；] ))"
_HEADING = re.compile(
    rf"[【\[]({_ANY})[:：]?[】\]] ?[:：]?"
    # A line in lower case, such as 'study', is a wrapped one and no heading.
    rf"|^[#* ]*(?:\d[.)] )?(?=[^a-z]|(?:findings|impression) ?:)({_ANY})[* ]*(?:[:：]\**|$)"
    rf"|(?:^|{_AFTER_STOP})(?=[A-Z]{{2}}|Findings|Impression)({_ANY}) [-–—] "
    rf"|({_WITHIN_CHINESE})[:：]"
    rf"|{_AFTER_STOP}({_ANY}) ?[:：]"
    rf"|(?<= )(?=[^a-z])({_ANY}) ?[:：]"  # in mid-line, 'the following findings:' is no heading
    rf"|^([A-Z][A-Za-z ()/,&-]{{2,70}}):(?!\d)"
    rf"|{_AFTER_STOP}([A-Z][A-Z ()/,&-]{{2,70}}|[A-Z][a-z]{{3,11}}):(?!\d)",
    re.MULTILINE,
)
_OFTEN_MISSPELT = ("findings", "impression", "conclusion", "indication", "comparison", "technique", "examination")
_LIKENESS = 0.86  # one slip in such a word. "Medication" is two slips from "indication"
_VIEWS = re.compile(
    r"\b(?:views?|portable|pa|ap|frontal|radiographs?|x-? ?rays?|cxr)\b|\bchest\b(?! (?:wall|tube|drain|pain))", re.I
)
# A title in capitals that is none of the above is known by a word in it. The first kind that fits wins.
_BY_WORD = {
    "back": re.compile(r"\b(?:PROVISIONAL|PRELIMINARY|PFI|ADDENDUM|WET READ)\b"),
    "impression": re.compile(r"\bIMPRESSION"),
    "findings": re.compile(r"\bFINDINGS\b"),
    "front": re.compile(r"\b(?:HISTORY|COMPARISON|INDICATION|REASON|CLINICAL|DATE|TECHNIQUE|CONDITION)"),
}
# Which "front" titles open an indication.
_INDICATION = re.compile(r"indication|history|reason|clinical|condition|临床|病史|主诉|目的", re.I)
_WHOLE_TEXT = re.compile(r"report|results?|interpretation", re.I)
_REMARK = re.compile(r"comments?|notes?|communication|critical results?|attestation", re.I)
_PART_OF_BODY = re.compile(
    r"\b(?:lung|pulmonary|pleura|heart|cardi|mediastin|hil[au]|bon[ey]|osseous|(?:musculo)?skelet|ribs?\b|spine|soft"
    r"|abdom|diaphragm|airway|trachea|vascul|vessel|aort|chest|line|tube|device|support|hardware|other|left|right"
    r"|pneumo|effusion|consolidation|edema|nodule|mass|fracture|atelectasis)",
    re.I,
)


class _Heading(NamedTuple):
    start: int
    end: int
    title: str
    kind: str  # a key of _ENGLISH, or "views", "remark", "part" (of the body) or "unknown"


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
        text = _CHINESE_WRAP.sub("", (_PROSE_WRAP if has_full_stop(text) else _WRAP).sub(" ", text))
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
    text = join_denied_lists("\n".join(text.splitlines()))  # while blank lines and indents still show a list's end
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
    for heading in [*_find_headings(simplified(text)), _Heading(len(text), len(text), "", "back")]:
        part = text[start : heading.start]
        following = _opens(heading, kind, part, bool(final), unheaded)
        if not following:
            continue
        if kind == "front" and _INDICATION.search(title):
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
    return not is_sentence and (is_mimic or kind == "views" or bool(_VIEWS.search(part)))


def _opens(heading: _Heading, current: str, part: str, is_mimic: bool, unheaded: str) -> str:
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


def _find_headings(text: str) -> Iterator[_Heading]:
    place = 0
    while match := _HEADING.search(text, place):
        title = next(group for group in match.groups() if group).strip()
        kind = _kind(title)
        # 'No effusion IMPRESSION:' is a sentence and a heading, not one long title.
        inner = _HEADING.search(text, match.start() + 1, match.end()) if kind in ("part", "unknown", "views") else None
        if inner and inner.start() > match.start():
            place = inner.start()
        else:
            place = match.end()
            yield _Heading(match.start(), match.end(), title, kind)


@functools.lru_cache(2**12)
def _kind(title: str) -> str:
    spelt = difflib.get_close_matches(title.lower(), _OFTEN_MISSPELT, 1, _LIKENESS) if title.isalpha() else []
    for kind, titles in _KINDS.items():
        if any(map(titles.fullmatch, (title, *spelt))):
            return kind
    if title.isupper() and not title.startswith("NO "):
        for kind, word in _BY_WORD.items():
            if word.search(title):
                return kind
    if _REMARK.fullmatch(title):
        return "remark"
    if _VIEWS.search(title) or _WHOLE_TEXT.fullmatch(title):
        return "views"
    return "part" if _PART_OF_BODY.search(title) else "unknown"
