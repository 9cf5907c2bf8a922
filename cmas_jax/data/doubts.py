"""Signs that an archive which reads without fault would still give a wrong result."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from cmas_jax.data.study import Study
from cmas_jax.text.language import detect_language

_MOST_NAMED = 5
_NUMBER_FORMAT = re.compile(r"(?<=\d)([.,]00?$|[., '](?=\d{3}\b))")  # empty decimals, and marks between thousands
_LANGUAGE_NAMES = {"en": "English", "zh": "Chinese"}
# Not 'no' or 'normal', which Spanish and French share.
_ENGLISH = re.compile(
    r"\b(the|is|are|of|and|with|without|there|lungs?|heart|chest|clear|acute|left|right|seen|unremarkable|disease)\b",
    re.IGNORECASE,
)
_LEAST_ENGLISH_SHARE = 0.2


def respelt_patients(studies: Sequence[Study], hidden: bool) -> list[str]:
    """Spreadsheets turn '001' into '1' and '1.0', and people type 'p-1' for 'P1'."""
    spellings = defaultdict(list)
    for patient in dict.fromkeys(study.patient for study in studies if study.patient):
        plain = _NUMBER_FORMAT.sub("", unicodedata.normalize("NFKC", patient).casefold())
        spellings[tuple(run.lstrip("0") for run in re.findall(r"\d+|[^\W\d_]+", plain))].append(patient)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not groups:
        return []
    shown = "; ".join(" and ".join(map(repr, group[:_MOST_NAMED])) for group in groups[:_MOST_NAMED])
    examples = "" if hidden else f", such as {shown}"
    return [
        f"Patients whose id seems to be spelt in several ways: {len(groups):,}{examples}. "
        "Each spelling counts as a patient, so one person may be in two splits. Spell each id one way."
    ]


def other_languages(studies: Sequence[Study], language: str) -> list[str]:
    counts: Counter[str] = Counter()
    english = 0
    for study in studies:
        text = f"{study.findings} {study.impression}"
        own = "en" if text.isascii() else detect_language([text])
        counts[own] += 1
        english += own == "en" and bool(_ENGLISH.search(text))
    warnings = []
    if counts.keys() - {language}:
        found = " and ".join(f"{counts[code]:,} in {name}" for code, name in _LANGUAGE_NAMES.items())
        warnings.append(
            f"Of the reports, there are {found}, but all are read as {_LANGUAGE_NAMES[language]}. "
            "Keep one language, and name it in data.language."
        )
    if language == "en" and english < _LEAST_ENGLISH_SHARE * counts["en"]:
        warnings.append(
            f"{counts['en'] - english:,} of {counts['en']:,} reports hold no common English word. The built-in "
            "lexicon finds next to nothing in other languages: give your own in text.lexicon."
        )
    return warnings
