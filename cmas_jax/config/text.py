"""How reports become tokens and terms."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting


@dataclass(frozen=True)
class TextConfig:
    lexicon: str = setting("", "an abnormality lexicon of your own. Empty means the built-in one")
    uncertain: str = setting("present", "what an uncertain mention counts as", choices=("present", "absent"))
    min_count: int = setting(3, "rarer training tokens become <unk>", low=1)
    learn_blanks: bool = setting(True, "learn de-identification blanks, such as XXXX, as words and not as <unk>")
    max_words: int = setting(30, "longer training sentences are split", low=2)
    max_sentences: int = setting(16, "the most sentences in one section", low=1)
    max_tokens: int = setting(200, "the most tokens in one section, sentence ends included", low=4)
