"""Tells a sentence that no radiologist would sign, whatever it means."""

import re

from cmas_jax.text.tokens import matching_form

BLANK = re.compile(r"(?<![a-z])x{3,}(?![a-z])|_{3,}", re.IGNORECASE)  # what de-identification leaves
_NUMBER = r"\d+(?:\.\d+)?"
# A number has a unit, counts something, or is named by the word before it.
_NUMBER_IN_USE = {
    "en": re.compile(
        rf"\b(?:ribs?|levels?|grade|type|stage|number|image|series|ratio|covid|[ctl] ?\d*|x|times|at|on|from|since)"
        rf"(?: (?:is|of|about|and|to|through|[,:/]|{_NUMBER}))+\b"
        rf"|\b{_NUMBER}(?: (?:x|by|to|and|or|[,:/]|{_NUMBER}))* "
        r"(?:[cm]m|cc|ml|%|[ap] ?m|o'clock|(?:centi|milli)met\w+|(?:view|lead|day|week|month|year|hour|inch)\w*"
        r"|(?:of|or more)\b|(?:[a-z]+ ){0,5}?[a-z]+(?:[^isu ]s|ae)\b)"
        rf"|\b{_NUMBER} [:/] {_NUMBER}"
    ),
    "zh": re.compile(
        rf"(?:[第约为比率胸腰颈a-z]：?){_NUMBER}(?:[、，至到和及 ]{_NUMBER})*"
        rf"|{_NUMBER}(?:[、，至到和及或乘x/： ]{_NUMBER})*"
        "[a-z%厘毫公个枚处根条张次肋前后椎年月日天周岁点时小分度级型期号]"
    ),
}
_BROKEN = {
    "en": re.compile(
        rf"(?<![^ ]){_NUMBER}(?![^ ])"
        r"|\b([a-z]{2,}(?: [a-z]+){0,2}) \1\b"  # a stutter
        r"|\b(?:the|an|of|and|or|with|without)$|\b(?:the|an) (?:[,;]|(?:the|an?|of|is|are|and|or|with|in)\b)"
    ),
    "zh": re.compile(r"\d|([^\W\da-z_]{2,6})\1|[和或及与]$"),
}


def is_garbled(sentence: str, language: str) -> bool:
    """Whether it holds a de-identification blank, a stray number or a stutter, or breaks off."""
    form = _NUMBER_IN_USE[language].sub("#", matching_form(sentence, language))
    return bool(BLANK.search(sentence) or _BROKEN[language].search(form))
