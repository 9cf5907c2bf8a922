"""Tokens for scoring, and the words that a model reads and writes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint
from cmas_jax.text.language import HAN, HAN_RUN, segment

R2GEN_PUBLISHED = "r2gen_published"
_PLAIN_PROTOCOLS = ("r2gen", "letters", "none", "jieba", "characters")  # these need nothing but the text
PROTOCOLS = (*_PLAIN_PROTOCOLS, R2GEN_PUBLISHED)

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

# R2Gen's settings for IU X-Ray. Its decoder writes 60 tokens, and a reference gives one of its 60 to the start mark.
_R2GEN_LONGEST = 60
_R2GEN_LEAST_COUNT = 3
_UNKNOWN = "<unk>"
_LIST_NUMBER = re.compile(r"\.? [2-5]\. ")
_DELETED = re.compile(r"""(<unk>)|[.,?;*!%^&_+():<=>@\[\]{}"'/\\]""")  # hyphens stay, and "and/or" becomes one word


def default_protocol(language: str) -> str:
    return "jieba" if language == "zh" else "r2gen"


def tokenize(text: str, protocol: str) -> list[str]:
    """The tokens that are scored. docs/evaluation.md describes each protocol."""
    if protocol not in _PLAIN_PROTOCOLS:
        raise InputError(f"{protocol!r} is not a scoring protocol. Choose one of: {', '.join(_PLAIN_PROTOCOLS)}.")
    if protocol == "none":
        return text.split()
    tokens = re.findall(_SCORED[protocol], _folded(text))
    return _segmented(tokens) if protocol == "jieba" else tokens


class Protocol:
    """The tokens that a protocol scores. Only `r2gen_published` treats references and predictions differently.

    `training` are the reports whose words it knows. The other protocols do without.
    """

    def __init__(self, name: str, training: Sequence[str] | None = None) -> None:
        self._name = name
        self._known: set[str] | None = None
        self.signature = name
        if name == R2GEN_PUBLISHED:
            counts = Counter(word for text in training or () for word in _r2gen_words(text))
            if not counts:
                raise InputError(
                    f"The protocol {name} takes its vocabulary from training reports, and none are known. Use data "
                    "with a training split (score and compare also take --train FILE), or choose --protocol r2gen."
                )
            self._known = {word for word, count in counts.items() if count >= _R2GEN_LEAST_COUNT}
            self.signature += f"|vocabulary:{len(self._known)}-{fingerprint(sorted(self._known))[:6]}"

    def prediction(self, text: str) -> list[str]:
        return tokenize(text, self._name) if self._known is None else _r2gen_words(text)[:_R2GEN_LONGEST]

    def reference(self, text: str) -> list[str]:
        words = self.prediction(text)
        if self._known is None:
            return words
        return [word if word in self._known else _UNKNOWN for word in words[: _R2GEN_LONGEST - 1]]


def _r2gen_words(text: str) -> list[str]:
    """Each sentence's words, and a stop after it. As in R2Gen, a "1. " goes even where it ends "T11. "."""
    if not text.strip():
        return []
    text = re.sub(r"\.+", ".", " ".join(text.lower().split())).replace("1. ", "")
    sentences = _LIST_NUMBER.sub(". ", text).split(". ")
    return [word for sentence in sentences for word in (*_DELETED.sub(r"\1", sentence).split(), ".")]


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
