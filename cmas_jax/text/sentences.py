"""Splits a report into sentences, as radiologists and their dictation software type them.

A dot ends one even with no space after it, but not in "1.5 cm", "Dr. Lee" or "vs.". A line break ends one before a
blank line, a list mark or a capitalised word, unless the line stops at a comma or a word such as "the". In Chinese,
"。！？；" and every line break do.
"""

import re
from collections.abc import Iterator

_CLOSERS = "\"'”’)）]"
_DOT = r"(?:(?<=[^\W\d]|[)）])\.|\.(?!\d))"  # not the dot of "1.5" or " .5"
_ENDS = {
    "en": re.compile(
        rf"(?:{_DOT}|[!。]|(?<=\w)\?(?=\s+[A-Z]))[.!?]*[{re.escape(_CLOSERS)}]*"
        r"|\n[ \t]*(?=\n|[-*•] |\(?\d{1,2}[.)]\s|[A-Z][a-z]|[A-Z][A-Z /]{1,30}:)"
    ),
    "zh": re.compile(rf"(?:{_DOT}|[。｡！!；;]|[？?](?![)），,]))[.。！!？?；;]*[{re.escape(_CLOSERS)}]*|\n"),
}
_ABBREVIATION = re.compile(
    r"\b(?:dr|drs|mr|mrs|vs|approx|cf|fig|e\.g|i\.e)\.|\b[ap]\.m(?:\.(?= (?-i:[a-z])))?|\bno\.(?= \d+ )", re.IGNORECASE
)
# A line that ends like this was wrapped, whatever the next one starts with.
_UNFINISHED = re.compile(
    r"(?:[,，、:：]|\b(?:an?|the|of|and|or|with|in|to|by|dr\.)|(?<![:-] )(?<!:)\b(?:no|left|right))\s*\Z", re.IGNORECASE
)
_LIST_MARK = r"(?:[(（]?(?P<number>\d{1,2})(?:[.．](?!\d)|[)）、]))"
_LEADING_MARK = re.compile(rf"\A(?:{_LIST_MARK}|[-*•·①-⑳]|[\s.。,，;；:：])+")
_NUMBERED = re.compile(rf"(?:(?P<opening>\A|(?<=[:：.。\n]))[ \t]*|(?<=[\s,，;；])){_LIST_MARK}(?=\s*[^\W\d])")
_WORD = re.compile(r"[^\W_]")


def split_sentences(text: str, language: str) -> list[str]:
    """The sentences in their own wording, without list numbers. White space is collapsed."""
    sentences = []
    for item in _list_items("\n".join(text.splitlines())):
        for piece in _cut_at_ends(item, language):
            sentence = _LEADING_MARK.sub("", " ".join(piece.split()))
            if _WORD.search(sentence):
                sentences.append(sentence)
    return sentences


def _list_items(text: str) -> Iterator[str]:
    """Cuts "1. Cardiomegaly 2. No effusion". Only the next number in turn counts: "level 4. The" is no item."""
    start, expected = 0, None
    for mark in _NUMBERED.finditer(text):
        number = int(mark["number"])
        if number == expected or (number == 1 and mark["opening"] is not None):
            yield text[start : mark.start()]
            start, expected = mark.start(), number + 1
    yield text[start:]


def _cut_at_ends(text: str, language: str) -> Iterator[str]:
    abbreviated = {index for match in _ABBREVIATION.finditer(text) for index in range(*match.span())}
    start = 0
    for end in _ENDS[language].finditer(text):
        wrapped = end[0][0] == "\n" and _UNFINISHED.search(text, max(start, end.start() - 12), end.start())
        if not wrapped and end.start() not in abbreviated:
            yield text[start : end.end()]
            start = end.end()
    yield text[start:]
