"""What a model would learn from an archive's reports, and what it would miss."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cmas_jax.config.schema import TextConfig
from cmas_jax.data.study import SECTIONS, SPLITS, Study
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.tokens import sentence_words, write_sentence
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary

_MOST_SENTENCES = 15
_FREQUENT = 3  # a rarer sentence may be particular to one patient


def audit_text(studies: Sequence[Study], labeller: Labeller, config: TextConfig) -> dict[str, Any]:
    language = labeller.lexicon.language
    words: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}
    balance = {split: dict.fromkeys(("normal", "abnormal"), 0) for split in SPLITS}
    writers = dict.fromkeys(("normal", "abnormal"), 0)
    terms: Counter[str] = Counter()
    unmatched: Counter[str] = Counter()
    for study in studies:
        reports = [labeller.label(study.text(section), section) for section in SECTIONS]
        asserted = frozenset().union(*(report.terms for report in reports))
        terms.update(sorted(asserted))
        balance[study.split]["abnormal" if asserted else "normal"] += 1
        for sentence in (sentence for report in reports for sentence in report.sentences):
            written = sentence_words(sentence.text, language)
            words[study.split].update(written)
            writers["abnormal" if sentence.abnormal else "normal"] += 1
            if not sentence.terms:
                unmatched[write_sentence(written, language)] += 1
    vocabulary = Vocabulary.build([list(words["train"].elements())], config.min_count)
    codec = SectionCodec(vocabulary, labeller, config)
    return {
        "sections": {section: _lengths(studies, section, codec) for section in SECTIONS},
        "vocabulary": {
            "words": len(vocabulary) - len(SPECIAL_TOKENS),
            "distinct_training_words": len(words["train"]),
            "unknown_share": {split: _unknown_share(words[split], vocabulary) for split in SPLITS},
        },
        "balance": {"studies": balance, "sentences": writers},
        "terms": dict(terms.most_common()),
        "unmatched_sentences": [
            {"text": text, "count": count}
            for text, count in unmatched.most_common(_MOST_SENTENCES)
            if count >= _FREQUENT
        ],
    }


def _lengths(studies: Sequence[Study], section: str, codec: SectionCodec) -> dict[str, Any]:
    present = [study for study in studies if study.text(section)]
    split_sentences, cut = 0, []
    for study in present:
        encoded = codec.encode(study.text(section), section)
        split_sentences += encoded.split_sentences
        if encoded.cut_words:
            cut.append({"id": study.id, "split": study.split, "words": encoded.cut_words})
    return {
        "studies": len(present),
        "missing": len(studies) - len(present),
        "split_sentences": split_sentences,
        "cut": cut,
    }


def _unknown_share(words: Counter[str], vocabulary: Vocabulary) -> float:
    known = sum(words[word] for word in vocabulary.words)
    return round(1 - known / words.total(), 4) if words else 0.0
