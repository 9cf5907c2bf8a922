"""Findings and Impression, found in a whole report by their headings."""

import re
import unicodedata

_ENGLISH = {
    "findings": r"findings? (?:and|&|/) impressions?|findings?/impressions?|findings?|observations|description",
    "impression": r"impressions?|conclusions?|opinion|summary",
    "other": r"final report|final addendum|addendum|wet read|exam|examination|type of examination|study|procedure"
    r"|technique|indications?|clinical (?:history|indications?|information)|history|comparisons?"
    r"|reason for (?:exam|examination|study)|recommendations?|recommendation\(s\)|notification"
    r"|(?:electronically )?signed(?: by)?|dictated by|reported by|radiologist",
}
_CHINESE = {
    "findings": r"(?:检查|影像学?|[Xx]线|放射学?)(?:所见|表现|描述)|所见|描述",
    "impression": r"诊断(?:意见|结论|印象|提示|结果)|(?:影像学?|[Xx]线|放射学?)(?:诊断|结论|印象)|检查(?:结论|提示)"
    r"|印象|结论|诊断|意见",
    "other": r"临床(?:诊断|病史|资料|信息)|病史|主诉|检查(?:方法|技术|部位|项目|名称|日期|时间)"
    r"|(?:报告|审核|诊断)(?:医[师生]|日期|时间)|姓名|性别|年龄",
}
_KINDS = {kind: re.compile(f"{_ENGLISH[kind]}|{_CHINESE[kind]}", re.IGNORECASE) for kind in _ENGLISH}
_ANY_ENGLISH, _ANY_CHINESE = "|".join(_ENGLISH.values()), "|".join(_CHINESE.values())
_ANY = f"(?i:{_ANY_ENGLISH})|{_ANY_CHINESE}"
_WITHIN_CHINESE = "检查所见|影像学?(?:所见|表现|诊断)|诊断(?:意见|结论)"  # headings even with no stop before them
_HEADING = re.compile(
    rf"[【\[]({_ANY})[:：]?[】\]] ?[:：]?"
    rf"|^[#* ]*(?=[^a-z]|(?:findings|impression) ?:)({_ANY})[* ]*(?:[:：]\**|$)"  # not a wrapped line's 'study'
    rf"|({_WITHIN_CHINESE})[:：]"
    rf"|(?:(?<=[.;。；])|(?<=[.;。；] ))({_ANY}) ?[:：]"
    rf"|(?<= )(?=[^a-z])({_ANY}) ?[:：]",  # in mid-line, 'the following findings:' is no heading
    re.MULTILINE,
)
_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060\ufeff]"
)
# A line end matters only where it alone parts two sentences.
_WRAP = re.compile(r"(?<=[.,;:!?])\n|\n(?=[a-z])")
_CHINESE_WRAP = re.compile(r"(?<=[。，、；：！？])\n")


def _lines(text: str) -> str:
    text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
    return "\n".join(" ".join(words) for line in text.splitlines() if (words := line.split()))


def tidy(text: str) -> str:
    """The same wording, whatever its spacing and line wraps. Text with no letter or digit is empty."""
    text = _lines(text)
    if "\n" in text:
        text = _CHINESE_WRAP.sub("", _WRAP.sub(" ", text))
    return text if any(map(str.isalnum, text)) else ""


def split_report(report: str) -> tuple[str, str]:
    """Findings and Impression. Without a Findings heading, the text before any heading is the Findings."""
    text = _lines(report)
    parts: dict[str, list[str]] = {"opening": [], "findings": [], "impression": [], "other": []}
    kind, start = "opening", 0
    for heading in _HEADING.finditer(text):
        parts[kind].append(text[start : heading.start()])
        title = next(group for group in heading.groups() if group)
        kind, start = next(kind for kind, titles in _KINDS.items() if titles.fullmatch(title)), heading.end()
    parts[kind].append(text[start:])
    return "\n".join(parts["findings"] or parts["opening"]).strip(), "\n".join(parts["impression"]).strip()
