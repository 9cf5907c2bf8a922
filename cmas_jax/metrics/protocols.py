"""The tokens that each protocol scores. Only `r2gen_published` treats references and predictions differently."""

import re
from collections import Counter
from collections.abc import Sequence

from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint
from cmas_jax.text import tokens

R2GEN_PUBLISHED = "r2gen_published"
PROTOCOLS = (*tokens.PROTOCOLS, R2GEN_PUBLISHED)

# R2Gen's settings for IU X-Ray. Its decoder writes 60 tokens, and a reference gives one of its 60 to the start mark.
_LONGEST = 60
_LEAST_COUNT = 3
_UNKNOWN = "<unk>"
_LIST_NUMBER = re.compile(r"\.? [2-5]\. ")
_DELETED = re.compile(r"""(<unk>)|[.,?;*!%^&_+():<=>@\[\]{}"'/\\]""")  # hyphens stay, and "and/or" becomes one word


class Protocol:
    """`training` are the reports whose words `r2gen_published` knows. The other protocols do without."""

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
            self._known = {word for word, count in counts.items() if count >= _LEAST_COUNT}
            self.signature += f"|vocabulary:{len(self._known)}-{fingerprint(sorted(self._known))[:6]}"

    def prediction(self, text: str) -> list[str]:
        return tokens.tokenize(text, self._name) if self._known is None else _r2gen_words(text)[:_LONGEST]

    def reference(self, text: str) -> list[str]:
        words = self.prediction(text)
        if self._known is None:
            return words
        return [word if word in self._known else _UNKNOWN for word in words[: _LONGEST - 1]]


def _r2gen_words(text: str) -> list[str]:
    """Each sentence's words, and a stop after it. As in R2Gen, a "1. " goes even where it ends "T11. "."""
    if not text.strip():
        return []
    text = re.sub(r"\.+", ".", " ".join(text.lower().split())).replace("1. ", "")
    sentences = _LIST_NUMBER.sub(". ", text).split(". ")
    return [word for sentence in sentences for word in (*_DELETED.sub(r"\1", sentence).split(), ".")]
