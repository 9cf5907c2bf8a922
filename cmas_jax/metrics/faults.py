"""How often reports have a fault that no word-overlap score sees."""

from collections.abc import Mapping, Sequence

from cmas_jax.text.contradictions import Claims, Contradictions, contradict
from cmas_jax.text.garbling import is_garbled
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import matching_form
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, UNK


def fault_rates(reports: Mapping[str, Sequence[str]], section: str, finder: Contradictions) -> dict[str, float]:
    """The share of the studies in `reports` (each section's texts) whose `section` has each fault."""
    language = finder.language

    def claims(text: str, name: str) -> list[Claims]:
        return [finder.claims(sentence, name) for sentence in split_sentences(text, language)]

    def repeats(sentences: Sequence[str]) -> bool:
        return len({matching_form(sentence, language) for sentence in sentences}) < len(sentences)

    texts = reports[section]
    split = [split_sentences(text, language) for text in texts]
    own = [claims(text, section) for text in texts]
    faults = {
        "unknown_word": [SPECIAL_TOKENS[UNK] in text for text in texts],
        "repeated_sentence": list(map(repeats, split)),
        "restated_sentence": [bool(finder.restated(sentences, section)) for sentences in split],
        "garbled_text": [any(is_garbled(sentence, language) for sentence in sentences) for sentences in split],
        "contradiction": list(map(contradict, own, own)),
    }
    if section == "impression" and any(reports.get("findings", ())):
        faults["contradicts_findings"] = list(
            map(contradict, own, (claims(t, "findings") for t in reports["findings"]))
        )
    return {fault: sum(found) / len(found) for fault, found in faults.items()}
