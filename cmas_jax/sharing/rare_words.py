"""Takes from a vocabulary the words that could name a person."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.errors import InputError
from cmas_jax.runs.run import Run
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import sentence_words
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary

_logger = logging.getLogger(__name__)

_COUNTS = "word-patients"
_BLANK = re.compile(r"<blank\d+>")


def record_patient_counts(run: Run, studies: Iterable[Study], parent: Run | None) -> None:
    """In how many training patients' reports each word comes. An export then needs no data set."""
    if run.has(_COUNTS):
        return
    sentences, learned = defaultdict(set), (*SECTIONS, *["indication"] * run.config.model.indication)
    for study in studies:
        for section in learned if study.split == "train" else ():
            sentences[study.patient].update(split_sentences(study.text(section), run.language))
    counts = np.zeros(len(run.vocabulary), np.int32)
    for own in sentences.values():
        counts[
            run.vocabulary.encode({word for sentence in own for word in sentence_words(sentence, run.language)})
        ] += 1
    if parent and parent.has(_COUNTS):  # not their sum, as the two may share patients
        inherited = parent.read(_COUNTS)["counts"]
        counts[: len(inherited)] = np.maximum(counts[: len(inherited)], inherited)
    run.write(_COUNTS, {"counts": counts})


def is_blank(word: str) -> bool:
    return bool(_BLANK.fullmatch(word))


def blanked(run: Run, min_patients: int, named: Sequence[str]) -> Vocabulary:
    """A blanked word keeps its id, so the weights stay as they are, and loses its spelling."""
    words = run.vocabulary.words
    unwanted = _rare(run, min_patients)
    for name in (word for text in named for word in sentence_words(text, run.language)):
        within = re.compile(rf"(?<![a-z]){re.escape(name)}(?![a-z])")  # "smith's" and "smith-jones" too
        found = {index for index, word in enumerate(words) if within.search(word)}
        if not found:
            _logger.info("%r is not in the vocabulary, so there is nothing to blank.", name)
        unwanted |= found
    unwanted -= set(range(len(SPECIAL_TOKENS)))
    return Vocabulary(tuple(f"<blank{index}>" if index in unwanted else word for index, word in enumerate(words)))


def _rare(run: Run, min_patients: int) -> set[int]:
    if min_patients <= 1:
        return set()
    if not run.has(_COUNTS):
        raise InputError(
            f"{run.folder} does not record how many patients each word came from. Run its training command again, "
            "which adds that and retrains nothing, or pass --min-patients 0 to keep the rare words."
        )
    return set(np.flatnonzero(run.read(_COUNTS)["counts"] < min_patients).tolist())
