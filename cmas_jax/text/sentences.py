"""Splits a report into sentences, as radiologists and their dictation software type them.

A dot ends one even with no space after it, but not in "1.5 cm", "Dr. Lee" or "Lt. base". A line break ends one before a
blank line, a list mark or a capitalised word, unless the line stops at a comma or a word such as "the". In a text with
no full stop, or in capitals, a short line ends one too. In Chinese, "。！？；" and every line break do.
"""

import re
from collections.abc import Iterator

_CLOSERS = "\"'”’)）]"
_DOT = r"(?:(?<=[^\W\d]|[)）])\.|\.(?!\d))"  # not the dot of "1.5" or " .5"
_STOPS = {
    "en": rf"(?:{_DOT}|[!。]|(?<=\w)\?(?=\s+[A-Z]))[.!?]*[{re.escape(_CLOSERS)}]*",
    "zh": rf"(?:{_DOT}|[。｡！!；;]|[？?](?![)），,]))[.。！!？?；;]*[{re.escape(_CLOSERS)}]*",
}
_ENDS = {language: re.compile(rf"{stop}|\n") for language, stop in _STOPS.items()}
_FULL_STOP = re.compile(r"(?:[^\W\d]|\)) ?\.(?!\d)")
_NO_END = re.compile(
    r"\b(?:dr|drs|mr|mrs|vs|approx|cf|figs?|e\.g|i\.e|c\.p|bilat|incl|esp)\.|\bno\.(?= \d+ )"
    r"|\b(?:[a-z]\.)+[a-z]\b(?:\.(?= (?-i:[a-z])))?"  # "3 p.m. today", "C.T. ratio"
    r"|\b(?:ant|post|lat|med|sup|inf|prob|poss|susp|mod|min|pulm|etc)\.(?= (?-i:[a-z]))"
    r"|\b[lr]t\.(?!\s*(?:no|the|there|both|rest|heart|cardi\w+)\b| *\n)"
    r"|\d \.(?= \d+ ?(?:[cm]m|x|by|centimet\w+|millimet\w+)\b)"  # as tokenisers write "1.5 cm"
    # "This has resolved" takes back the sentence before it, so the two are read as one.
    r"|\.(?=\s+(?:this|these|it|they) (?:has|have|is|are) (?:now |since |completely |fully )*"
    r"(?:resolved|cleared|disappeared|gone|been removed|no longer (?:seen|present|visible|evident))\b)",
    re.IGNORECASE,
)
# A line that ends like this, or is followed by one that starts like this, was wrapped.
_UNFINISHED = re.compile(
    r"(?:[,，、:：]|\b(?:an?|the|of|and|n?or|with|without|in|to|by|for|is|are|any|focal|pleural|pulmonary|dr\.)"
    r"|(?<![:-] )(?<!:)\b(?:no|left|right))\s*\Z",
    re.IGNORECASE,
)
_CONTINUATION = re.compile(r"[ \t]*(?:n?or|and|of|is|are|has|have|to|with|seen|identified)\b", re.IGNORECASE)
_NEW_START = re.compile(r"[ \t]*(?:\n|[-*•] |\(?\d{1,2}[.)]\s|[A-Z][a-z]|[A-Z][A-Z /]{1,30}:)")
# In characters. If the next word would have fitted in this width, the typist ended the line and did not wrap it.
_USUAL_PAGE, _NARROWEST_PAGE = 65, 40

# A line that is a sentence or a heading ends the list.
_ONLY_A_NAME = r"(?![^\n]*\b(?:is|are|no|normal|clear|impressions?|conclusions?|opinion|summary)\b)"
_ITEM = rf"{_ONLY_A_NAME}[^:\n]+$"
_DENIED_LIST = re.compile(
    r"(?P<opening>(?:\b(?:no|not|without)\b[^.:\n]{0,60}\b(?:of|for|following|show|see|identify)"
    r"|\bnegative(?:s| for| findings)|\b(?:absent|not (?:seen|present|identified))(?: findings)?):\**) *"
    rf"(?P<items>\n?\n(?P<bullet>[ \t]*[-*•] ){_ITEM}(?:\n(?P=bullet){_ITEM})*"
    rf"|\n?\n *1[.)] {_ITEM}(?:\n *\d[.)] {_ITEM})*"
    rf"|(?:\n{_ONLY_A_NAME} *(?:[\w/-]+ ){{0,3}}[\w/-]+ *$)+)",
    re.IGNORECASE | re.MULTILINE,
)
_ITEM_EDGES = re.compile(r"^[ \t]*(?:[-*•]|\d[.)]) |[.,;] *$", re.MULTILINE)
_LIST_MARK = r"(?:[(（]?(?P<number>\d{1,2})(?:[.．](?!\d)|[)）、]))"
_LEADING_MARK = re.compile(rf"\A(?:{_LIST_MARK}|[-*•·①-⑳]|[\s.。,，;；:：])+")
_NUMBERED = re.compile(rf"(?:(?P<opening>\A|(?<=[:：.。\n]))[ \t]*|(?<=[\s,，;；])){_LIST_MARK}(?=\s*[^\W\d])")
_WORD = re.compile(r"[^\W_]")


def split_sentences(text: str, language: str) -> list[str]:
    """The sentences in their own wording, without list numbers. White space is collapsed."""
    sentences = []
    for item in _list_items(join_denied_lists("\n".join(text.splitlines()))):
        for piece in _cut_at_ends(item, language):
            sentence = _LEADING_MARK.sub("", " ".join(piece.split()))
            if _WORD.search(sentence):
                sentences.append(sentence)
    return sentences


def join_denied_lists(text: str) -> str:
    """Puts a list under "no evidence of:" on that line, since each item alone would read as a finding."""

    def joined(found: re.Match[str]) -> str:
        items = _ITEM_EDGES.sub("", found["items"]).strip().split("\n")
        return f"{found['opening']} {', '.join(map(str.strip, items))}."

    return _DENIED_LIST.sub(joined, text) if "\n" in text else text


def has_full_stop(text: str) -> bool:
    """Without one, a report is a list of lines, and not prose that was wrapped."""
    return bool(_FULL_STOP.search(text))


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
    no_ends = {index for match in _NO_END.finditer(text) for index in range(*match.span())}
    start, is_prose = 0, has_full_stop(text)
    for end in _ENDS[language].finditer(text):
        if end[0] == "\n":
            unfinished = _UNFINISHED.search(text, max(start, end.start() - 12), end.start())
            ends = not unfinished and (language == "zh" or _starts_anew(text, end.end(), is_prose))
        else:
            ends = end.start() not in no_ends
        if ends:
            yield text[start : end.end()]
            start = end.end()
    yield text[start:]


def _starts_anew(text: str, place: int, is_prose: bool) -> bool:
    """Whether the English line at `place` starts a sentence, where the line above has no full stop."""
    if _NEW_START.match(text, place):
        return True
    if _CONTINUATION.match(text, place):
        return False
    line_above = text[text.rfind("\n", 0, place - 1) + 1 : place]
    next_word, *_ = text[place : place + _NARROWEST_PAGE].split() or [""]
    width = len(line_above) + len(next_word)
    if is_prose:
        return line_above.isupper() and width <= _NARROWEST_PAGE
    return width <= _USUAL_PAGE
