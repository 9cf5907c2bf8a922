"""How often reports have a fault that no word-overlap score sees."""

from collections.abc import Mapping, Sequence

from cmas_jax.text.contradictions import Claims, Contradictions, contradict
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import matching_form
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, UNK


def fault_rates(reports: Mapping[str, Sequence[str]], section: str, finder: Contradictions) -> dict[str, float]:
    """The share of the studies in `reports` (each section's texts) whose `section` has each fault."""
    language = finder.language

    def claims(text: str, name: str) -> list[Claims]:
        return [finder.claims(sentence, name) for sentence in split_sentences(text, language)]

    def repeats(text: str) -> bool:
        forms = [matching_form(sentence, language) for sentence in split_sentences(text, language)]
        return len(set(forms)) < len(forms)

    texts = reports[section]
    own = [claims(text, section) for text in texts]
    faults = {
        "unknown_word": [SPECIAL_TOKENS[UNK] in text for text in texts],
        "repeated_sentence": list(map(repeats, texts)),
        "contradiction": list(map(contradict, own, own)),
    }
    if section == "impression" and any(reports.get("findings", ())):
        faults["contradicts_findings"] = list(
            map(contradict, own, (claims(t, "findings") for t in reports["findings"]))
        )
    return {fault: sum(found) / len(found) for fault, found in faults.items()}
