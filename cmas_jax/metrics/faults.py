"""How often reports have a fault that no word-overlap score sees."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from cmas_jax.metrics.clinical import Sides, sides_conflict, sides_of
from cmas_jax.text.conclusion import ImpressionCheck
from cmas_jax.text.faults import Contradictions, is_garbled
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import matching_form
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, UNK

_SEVERAL = {"device", "surgical_change"}  # a pacemaker on the left and a catheter on the right are two things


def fault_rates(reports: Mapping[str, Sequence[str]], section: str, finder: Contradictions) -> dict[str, float]:
    """The share of the studies in `reports` (each section's texts) whose `section` has each fault."""
    language, labeller = finder.language, finder.labeller

    def contradicts_itself(sentences: Sequence[str]) -> bool:
        claims = {finder.claims(sentence, section) for sentence in sentences}
        return any(one.denies(other) for one in claims for other in claims)

    def repeats(sentences: Sequence[str]) -> bool:
        return len({matching_form(sentence, language) for sentence in sentences}) < len(sentences)

    texts = reports[section]
    split = [split_sentences(text, language) for text in texts]
    faults = {
        "unknown_word": [SPECIAL_TOKENS[UNK] in text for text in texts],
        "repeated_sentence": list(map(repeats, split)),
        "restated_sentence": [bool(finder.restated(sentences, section)) for sentences in split],
        "garbled_text": [any(is_garbled(sentence, language) for sentence in sentences) for sentences in split],
        "contradiction": list(map(contradicts_itself, split)),
        "clear_lungs_with_finding": [finder.calls_diseased_lungs_clear(sentences, section) for sentences in split],
        "opposite_findings": [finder.has_opposites(sentences, section) for sentences in split],
        "shadow_named_twice": [finder.names_a_shadow_twice(sentences, section) for sentences in split],
    }
    conflicts = [_any_conflict(sides_of(labeller, one, section) for one in sentences) for sentences in split]
    if section == "impression" and any(reports.get("findings", ())):
        conflicts = [
            within or _any_conflict([sides_of(labeller, text, section), sides_of(labeller, findings, "findings")])
            for within, text, findings in zip(conflicts, texts, reports["findings"], strict=True)
        ]
        faults["contradicts_findings"] = list(map(ImpressionCheck(finder).contradicts, texts, reports["findings"]))
    faults["side_conflict"] = conflicts
    return {fault: sum(found) / len(found) for fault, found in faults.items()}


def _any_conflict(parts: Iterable[Sides]) -> bool:
    pairs = itertools.combinations(parts, 2)
    return any(sides_conflict(one[term], other.get(term)) for one, other in pairs for term in one.keys() - _SEVERAL)
