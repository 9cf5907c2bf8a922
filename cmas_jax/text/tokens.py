"""Tokens for scoring, and the words that a model reads and writes."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from cmas_jax.errors import InputError
from cmas_jax.text.language import HAN, HAN_RUN, segment

PROTOCOLS = ("r2gen", "letters", "none", "jieba", "characters")

_ALPHANUMERIC = rf"[^\W_{HAN}]"
_WORD = rf"{_ALPHANUMERIC}+(?:(?:[-']|(?<=\d)\.(?=\d)){_ALPHANUMERIC}+)*"  # "right-sided", "t12", "1.5cm"
_SCORED = {
    "r2gen": r"[^\W_]+|\.",
    "letters": r"(?<![^\W_])[^\W\d_]+(?![^\W_])",
    "jieba": rf"{_WORD}|[{HAN}]+|。",
    "characters": rf"{_WORD}|[{HAN}]|。",
}
_MODEL_WORD = re.compile(rf"<unk>|{_WORD}|[{HAN}]+|[,;:/%?()<>+、]")
_BARE_DECIMAL = re.compile(r"(?<![\w.)])\.(?=\d)")
_PLAIN = str.maketrans({"’": "'", "‐": "-", "\u00ad": None, "\u200b": None, "\ufeff": None})
_FULL_WIDTH = str.maketrans(",;:?()", "，；：？（）")
_UNSPACED = re.compile(r" (?=[,;:/%?)])|(?<=[(/]) ")
_NOT_BETWEEN_LATIN = re.compile(rf"(?<!{_ALPHANUMERIC}) | (?!{_ALPHANUMERIC})")
_ACRONYM = re.compile(r"(?<![a-z\d<])(?!(?:cm|mm|ml)(?![a-z]))[a-z]+")
_STOPS = {"en": ".", "zh": "。"}


def default_protocol(language: str) -> str:
    return "jieba" if language == "zh" else "r2gen"


def tokenize(text: str, protocol: str) -> list[str]:
    """The tokens that are scored. docs/evaluation.md describes each protocol."""
    if protocol not in PROTOCOLS:
        raise InputError(f"{protocol!r} is not a scoring protocol. Choose one of: {', '.join(PROTOCOLS)}.")
    if protocol == "none":
        return text.split()
    tokens = _scoring_tokenizer(protocol).tokenize(_folded(text))
    return _segmented(tokens) if protocol == "jieba" else tokens


def sentence_words(sentence: str, language: str) -> list[str]:
    """What a model reads and writes: lower-case words and inner punctuation, with no final stop."""
    words = _unsegmented_words(sentence, language)
    return _segmented(words) if language == "zh" else words


def matching_form(sentence: str, language: str) -> str:
    """What a lexicon's patterns see. It is made of the model's words, so a sentence keeps its terms when rewritten."""
    return (" " if language == "en" else "").join(_unsegmented_words(sentence, language)).replace("-", " ")


def write_sentence(words: Sequence[str], language: str) -> str:
    """The readable sentence that `sentence_words` would turn into `words`."""
    text = " ".join(words).rstrip(" ,;:，；：、")
    if not text:
        return ""
    if language == "zh":
        text = _ACRONYM.sub(lambda match: match[0].upper(), _NOT_BETWEEN_LATIN.sub("", text))
    else:
        text = _UNSPACED.sub("", text[0].upper() + text[1:])
    return text if text.endswith(("?", "？")) else text + _STOPS[language]


def join_sentences(sentences: Iterable[str], language: str) -> str:
    return ("" if language == "zh" else " ").join(sentence for sentence in sentences if sentence)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_PLAIN).lower()


def _unsegmented_words(sentence: str, language: str) -> list[str]:
    words = _MODEL_WORD.findall(_BARE_DECIMAL.sub("0.", _folded(sentence)))
    while words and words[-1] in ",;:、":
        words.pop()
    return [word.translate(_FULL_WIDTH) for word in words] if language == "zh" else words


def _segmented(tokens: Iterable[str]) -> list[str]:
    return [word for token in tokens for word in (segment(token) if HAN_RUN.match(token) else [token])]


@functools.cache
def _scoring_tokenizer(protocol: str) -> Any:
    from nltk.tokenize import RegexpTokenizer  # takes seconds, and only scoring needs it

    return RegexpTokenizer(_SCORED[protocol])
