"""The sentences that most reports hold, as in the CMAS paper's Tables 5 and 6."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.tokens import sentence_words, write_sentence


class Frequent(NamedTuple):
    normal: list[tuple[str, float]]  # a sentence, and the share of reports that hold it
    abnormal: list[tuple[str, float]]
    distinct: int


def frequent_sentences(texts: Sequence[str], section: str, labeller: Labeller, shown: int = 5) -> Frequent:
    """Sentences that differ only in case or in their final stop count as one."""
    language, counts = labeller.lexicon.language, Counter[tuple[str, bool]]()
    for text, repeats in Counter(texts).items():
        sentences = labeller.label(text, section).sentences
        plain = ((write_sentence(sentence_words(one.text, language), language), one.abnormal) for one in sentences)
        counts.update(dict.fromkeys(plain, repeats))
    normal, abnormal = (
        [(text, count / len(texts)) for (text, own), count in counts.most_common() if own == kind][:shown]
        for kind in (False, True)
    )
    return Frequent(normal, abnormal, len(counts))
