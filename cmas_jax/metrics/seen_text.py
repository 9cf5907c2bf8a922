"""How much of a set of reports occurs word for word in the training reports."""

from collections.abc import Iterable

from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import matching_form


class SeenText:
    """Case, spacing and final stops do not count."""

    def __init__(self, training: Iterable[str], language: str) -> None:
        self._language = language
        self._reports = set(map(self._forms, set(training)))
        self._sentences = {sentence for report in self._reports for sentence in report}

    def shares(self, texts: Iterable[str]) -> dict[str, float]:
        """Of the reports that are not empty, and of their sentences."""
        reports = list(filter(None, map(self._forms, texts)))
        sentences = [sentence for report in reports for sentence in report]
        return {
            "reports": sum(report in self._reports for report in reports) / max(len(reports), 1),
            "sentences": sum(sentence in self._sentences for sentence in sentences) / max(len(sentences), 1),
        }

    def _forms(self, text: str) -> tuple[str, ...]:
        return tuple(matching_form(sentence, self._language) for sentence in split_sentences(text, self._language))
