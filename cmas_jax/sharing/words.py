"""Which words a run learns, and which of them an export keeps. Neither holds a name or a long number.

Every sentence and n-gram that a model stores is made of its vocabulary's ids, so the vocabulary decides for them all.
"""

import logging
import re
from collections.abc import Iterable, Sequence

import numpy as np

from cmas_jax.config.schema import Config
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.errors import InputError
from cmas_jax.models.registry import model_class
from cmas_jax.runs.run import Run
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.names import NameFinder, WordCounts
from cmas_jax.text.tokens import sentence_words
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary

_logger = logging.getLogger(__name__)

_RECORD = "word-patients"
_EVERYONE = np.iinfo(np.int32).max  # the count of a built-in word, which tells of no patient
_BLANK = re.compile(r"<blank\d+>")


def choose_vocabulary(
    studies: Iterable[Study], config: Config, labeller: Labeller, parent: Run | None = None
) -> Vocabulary:
    """The parent's words, and then each that `text.min_count` training patients' reports use as no name."""
    uses, patients = _count_words(studies, config, labeller)
    least = config.text.min_count
    if names := [word for word, count in uses.items() if count >= least and not patients[word]]:
        _logger.info(
            "%d words, %.1f%% of the training text, could be names or long numbers, and are not learned. "
            "To learn one, put it in config.text.keep_words.",
            len(names),
            100 * sum(uses[word] for word in names) / uses.total(),
        )
    learned = (word for word in uses.elements() if patients[word] >= least)
    return (parent.vocabulary if parent else Vocabulary()).extended([learned, _built_in(config, labeller)], 1)


def record_patient_counts(run: Run, studies: Iterable[Study], parent: Run | None) -> None:
    """Stores each word's number of patients, and whether it is no name, so that an export needs no data set."""
    if "ordinary" in _record(run):
        return
    patients = _count_words(studies, run.config, run.labeller).patients
    counts = np.array([patients[word] for word in run.vocabulary.words], np.int32)
    counts[np.isin(run.vocabulary.words, _built_in(run.config, run.labeller))] = _EVERYONE
    ordinary = counts > 0
    if parent:
        inherited = slice(len(parent.vocabulary))
        ordinary[inherited] |= _ordinary(parent)
        # Not their sum, as the two runs may share patients.
        counts[inherited] = np.maximum(counts[inherited], _record(parent).get("counts", 0))
    run.write(_RECORD, {"counts": counts, "ordinary": ordinary})


def blanked(run: Run, min_patients: int, named: Sequence[str], quoted: Sequence[str] = ()) -> Vocabulary:
    """Without names, words of fewer than `min_patients`, and those in `named`. `quoted` is what the model stores.

    A blanked word keeps its id, so the weights stay as they are, and loses its spelling.
    """
    words = run.vocabulary.words
    unwanted = ~_ordinary(run) | _rare(run, min_patients) | np.isin(words, list(_names_in(quoted, run)))
    for name in (word for text in named for word in sentence_words(text, run.language)):
        within = re.compile(rf"(?<![a-z]){re.escape(name)}(?![a-z])")  # "smith's" and "smith-jones" too
        found = np.array([bool(within.search(word)) for word in words])
        if not found.any():
            _logger.info("%r is not in the vocabulary, so there is nothing to blank.", name)
        unwanted |= found
    unwanted[: len(SPECIAL_TOKENS)] = False
    return Vocabulary(tuple(f"<blank{index}>" if unwanted[index] else word for index, word in enumerate(words)))


def is_blank(word: str) -> bool:
    return bool(_BLANK.fullmatch(word))


def _built_in(config: Config, labeller: Labeller) -> Sequence[str]:
    return model_class(config.model.name).built_in_words(config.model, labeller.lexicon)


def _count_words(studies: Iterable[Study], config: Config, labeller: Labeller) -> WordCounts:
    sections = (*SECTIONS, "indication") if config.model.indication else SECTIONS
    training = (study for study in studies if study.split == "train")
    return NameFinder(labeller, config.text.keep_words).count_words(training, sections)


def _record(run: Run) -> dict[str, np.ndarray]:
    return run.read(_RECORD) if run.has(_RECORD) else {}


def _ordinary(run: Run) -> np.ndarray:
    """For each word, whether it is no name: by the training reports if the run recorded that, or else by itself."""
    if "ordinary" in (record := _record(run)):
        return record["ordinary"]
    return np.array(list(map(NameFinder(run.labeller, run.config.text.keep_words).is_listed, run.vocabulary.words)))


def _names_in(sentences: Sequence[str], run: Run) -> set[str]:
    """The words that these sentences use as names, and in no other way."""
    finder, named, plain = NameFinder(run.labeller, run.config.text.keep_words), set[str](), set[str]()
    for sentence in sentences:
        named |= (names := finder.names_in(sentence))
        plain |= set(sentence_words(sentence, run.language)) - names
    return named - plain


def _rare(run: Run, min_patients: int) -> np.ndarray:
    if min_patients <= 1:
        return np.zeros(len(run.vocabulary), bool)
    if not run.has(_RECORD):
        raise InputError(
            f"{run.folder} does not record how many patients each word came from. Run its training command again, "
            "which adds that and retrains nothing, or pass --min-patients 0 to keep the rare words."
        )
    return run.read(_RECORD)["counts"] < min_patients
