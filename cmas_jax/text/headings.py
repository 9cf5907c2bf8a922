"""The headings of a report, and what each one opens. MIMIC-CXR's follow the section rules of MIT-LCP/mimic-cxr."""

import difflib
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

# "front" comes before the radiologist's own text, and "back" after it. Neither is used.
_ENGLISH = {
    "both": r"findings?(?: and | & | ?/ ?)(?:impressions?|conclusions?)",
    "findings": r"findings?|observations|description",
    "impression": r"impressions?|conclusions?|opinion|summary",
    "front": r"final report|exam|examination|type of examination|study|procedure|technique|indications?|history"
    r"|(?:clinical|patient) (?:history|indications?|information|details)|comparisons?(?: (?:exam|film|study))?"
    r"|reference exam|reason for (?:this )?(?:exam|examination|study)",
    "back": r"(?:final )?addendum|wet ?read|recommendations?|recommendation\(s\)|notification"
    r"|(?:electronically )?signed(?: by)?|dictated by|reported by|radiologist",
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
    rf"|^[#* ]*(?=[^a-z]|(?:findings|impression) ?:)({_ANY})[* ]*(?:[:：]\**|$)"  # not a wrapped line's 'study'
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
VIEWS = re.compile(
    r"\b(?:views?|portable|pa|ap|frontal|radiographs?|x-? ?rays?|cxr)\b|\bchest\b(?! (?:wall|tube|drain|pain))", re.I
)
# A title in capitals that is none of the above is known by a word in it. The first kind that fits wins.
_BY_WORD = {
    "back": re.compile(r"\b(?:PROVISIONAL|PRELIMINARY|PFI|ADDENDUM|WET READ)\b"),
    "impression": re.compile(r"\bIMPRESSION"),
    "findings": re.compile(r"\bFINDINGS\b"),
    "front": re.compile(r"\b(?:HISTORY|COMPARISON|INDICATION|REASON|CLINICAL|DATE|TECHNIQUE|CONDITION)"),
}
INDICATION = re.compile(r"indication|history|reason|clinical|condition|临床|病史|主诉|目的", re.I)  # in a "front" title
_WHOLE_TEXT = re.compile(r"report|results?|interpretation", re.I)
_REMARK = re.compile(r"comments?|notes?|communication|critical results?|attestation", re.I)
_PART_OF_BODY = re.compile(
    r"\b(?:lung|pulmonary|pleura|heart|cardi|mediastin|hil[au]|bon[ey]|osseous|(?:musculo)?skelet|ribs?\b|spine|soft"
    r"|abdom|diaphragm|airway|trachea|vascul|vessel|aort|chest|line|tube|device|support|hardware|other|left|right"
    r"|pneumo|effusion|consolidation|edema|nodule|mass|fracture|atelectasis)",
    re.I,
)


class Heading(NamedTuple):
    start: int
    end: int
    title: str
    kind: str  # a key of _ENGLISH, or "views", "remark", "part" (of the body) or "unknown"


def find_headings(text: str) -> Iterator[Heading]:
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
            yield Heading(match.start(), match.end(), title, kind)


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
    if VIEWS.search(title) or _WHOLE_TEXT.fullmatch(title):
        return "views"
    return "part" if _PART_OF_BODY.search(title) else "unknown"
