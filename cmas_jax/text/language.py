"""Tells English reports from Chinese ones."""

import re
from collections.abc import Iterable

LANGUAGES = ("en", "zh")
HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # for use inside [...]

_HAN_CHARACTER = re.compile(f"[{HAN}]")
_LATIN_WORD = re.compile("[A-Za-z]+")


def detect_language(texts: Iterable[str]) -> str:
    """The language of most of the text. Latin counts by the word, as Chinese reports hold "PICC" and "XXXX"."""
    lead = sum(len(_HAN_CHARACTER.findall(text)) - len(_LATIN_WORD.findall(text)) for text in texts)
    return "zh" if lead > 0 else "en"
