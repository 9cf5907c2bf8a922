"""Another labeller's answers, such as CheXbert's, in place of the lexicon's."""

import unicodedata
from collections.abc import Iterable, Sequence

from cmas_jax.errors import InputError
from cmas_jax.metrics.chexpert import NO_FINDING
from cmas_jax.text.labeller import LabelledReport


class OutsideLabeller:
    """Looks a report up by its letters and digits, since labellers tidy the case and spacing of what they echo."""

    def __init__(self, terms: Sequence[str], reports: Iterable[tuple[str, frozenset[str]]], uncertain: str) -> None:
        self.terms = list(terms)
        self.uncertain = uncertain
        self._exact = {text.strip(): asserted for text, asserted in reports}
        self._loose = {"": frozenset({NO_FINDING})} | {letters_of(text): own for text, own in self._exact.items()}

    def knows(self, text: str) -> bool:
        return letters_of(text) in self._loose

    def label(self, text: str, section: str = "findings") -> LabelledReport:
        return LabelledReport(self.classes(text) - {NO_FINDING}, ())

    def classes(self, text: str) -> frozenset[str]:
        """The report's conditions, and No Finding, which is no abnormality."""
        if not self.knows(text):
            raise InputError(
                f"The label files have no row for the report {text[:80]!r}. "
                "Label the predictions and the references, and give each file with --labels."
            )
        return self._exact.get(text.strip(), self._loose[letters_of(text)])


def letters_of(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
