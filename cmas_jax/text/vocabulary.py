"""The words that a model knows, and their ids."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex

from cmas_jax.errors import InputError

PAD, BOS, EOS, UNK, END = range(5)  # EOS ends a sentence. END ends a section, for flat decoders.
SPECIAL_TOKENS = ("<pad>", "<bos>", "<eos>", "<unk>", "<end>")

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...] = SPECIAL_TOKENS  # by id, the special tokens first

    @classmethod
    def build(cls, sentences: Iterable[Iterable[str]], min_count: int) -> "Vocabulary":
        return cls().extended(sentences, min_count)

    def extended(self, sentences: Iterable[Iterable[str]], min_count: int) -> "Vocabulary":
        """Appends the new words, commonest first. Old ids keep their place, and the order of sentences is no matter."""
        counts = Counter(word for sentence in sentences for word in sentence)
        known = set(self.words)
        new = [word for word, count in counts.items() if count >= min_count and word not in known]
        return Vocabulary((*self.words, *sorted(new, key=lambda word: (-counts[word], word))))

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNK) for word in words]

    def decode(self, ids: Iterable[SupportsIndex]) -> list[str]:
        return [self.words[index] for index in ids]

    def to_json(self) -> dict[str, Any]:
        return {"version": _FORMAT_VERSION, "words": list(self.words)}

    @classmethod
    def from_json(cls, value: Any) -> "Vocabulary":
        match value:
            case {"version": version} if version != _FORMAT_VERSION:
                raise InputError(
                    f"The vocabulary has format version {version!r}, and this cmas-jax reads {_FORMAT_VERSION}. "
                    "Use the release that wrote it."
                )
            case {"version": _, "words": [*words]} if (
                all(isinstance(word, str) for word in words)
                and tuple(words[: len(SPECIAL_TOKENS)]) == SPECIAL_TOKENS
                and len(set(words)) == len(words)
            ):
                return cls(tuple(words))
        raise InputError("The vocabulary is damaged: it must list the special tokens, then distinct words. Restore it.")

    @cached_property
    def _ids(self) -> dict[str, int]:
        # No word of a report may act as padding or as an end mark.
        return {word: index for index, word in enumerate(self.words) if index >= len(SPECIAL_TOKENS)}
