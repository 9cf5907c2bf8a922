"""Makes a run folder, or checks that it can be resumed."""

import contextlib
import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import filelock
from etils import epath

from cmas_jax.config.schema import Config
from cmas_jax.config.values import differences, to_values, under
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import SECTIONS, SPLITS
from cmas_jax.errors import InputError
from cmas_jax.files import is_remote, write_csv
from cmas_jax.metrics.abnormality import frequent_terms
from cmas_jax.parallel import hosts
from cmas_jax.runs.run import DESCRIPTION, Run
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import sentence_words
from cmas_jax.text.vocabulary import Vocabulary

_logger = logging.getLogger(__name__)

# What may change when a run resumes. Data and lexicon are compared by content, so they may move.
_MAY_CHANGE = (
    "init_from",
    "data",
    "text.lexicon",
    "backbone.weights",
    "tuning.table",
    "tuning.images",
    "model.fast",
    "train.epochs",
    "train.patience",
    "train.accumulate",
    "train.learning_rate",
    "train.checkpoint_seconds",
    "decode",
    "eval",
    "runtime",
)


@contextlib.contextmanager
def claimed(folder: epath.Path) -> Iterator[None]:
    """Refuses a second job on the folder. The claim dies with its process. Buckets have no locks."""
    with contextlib.ExitStack() as stack:

        def claim() -> None:
            if is_remote(folder):
                return
            try:
                Path(folder).mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(Path(folder) / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(f"Another job is using {folder}. Wait for it, or name another --workdir.") from None
            except OSError as error:
                raise InputError(
                    f"{folder} cannot be a run folder ({error.strerror}). Name another --workdir."
                ) from error

        hosts.on_lead(claim)
        yield


def plan_run(config: Config, data: PreparedData, parent: Run | None, folder: epath.Path) -> Run:
    """The vocabulary and the scored terms come from the training split alone."""
    if parent and parent.language != data.language:
        raise InputError(f"{parent.folder} writes {parent.language!r}, but these reports are in {data.language!r}.")
    lexicon = parent.lexicon if parent and not config.text.lexicon else Lexicon.load(config.text.lexicon, data.language)
    labeller = Labeller(lexicon, config.text.uncertain)
    texts = {}
    for section in SECTIONS:
        if training := [
            study.text(section) for study in data.studies if study.split == "train" and study.text(section)
        ]:
            texts[section] = training
            if not any(study.text(section) for study in data.studies if study.split == "validation"):
                raise InputError(
                    f"{len(training)} training studies have {section.capitalize()}, but no validation study has. "
                    "Weights are selected on that split: add some to it, or remove the section."
                )
    sentences = (s for section in texts.values() for text in section for s in split_sentences(text, data.language))
    words = (sentence_words(sentence, data.language) for sentence in sentences)
    vocabulary = (parent.vocabulary if parent else Vocabulary()).extended(words, config.text.min_count)
    terms = {section: frequent_terms(labeller.label(text, section) for text in own) for section, own in texts.items()}
    return Run(folder, config, vocabulary, lexicon, terms, data.fingerprint, data.synthetic)


def refuse_changed_config(config: Config, folder: epath.Path) -> None:
    if (folder / DESCRIPTION).exists():
        stored = to_values(Run.open(folder).config)
        free = under(stored, *_MAY_CHANGE)
        _refuse(folder, differences({k: v for k, v in stored.items() if k not in free}, to_values(config)))


def _refuse(folder: epath.Path, changes: list[str]) -> None:
    if changes:
        advice = "Undo that, or name a new --workdir (with --config.init_from to keep the weights)."
        raise InputError.listing(f"{folder} holds a run that this one cannot resume:", changes, advice)


def open_run(run: Run, data: PreparedData) -> None:
    """Writes the run's description, unless the folder holds a different run."""
    if (run.folder / DESCRIPTION).exists():
        old = Run.open(run.folder)
        settings = differences(under(to_values(old.config), "data", "init_from"), to_values(run.config))
        cause = "; ".join(settings) or "in its text, images or splits"
        changed = {
            f"the data set differs ({cause})": old.data_fingerprint != run.data_fingerprint,
            f"the vocabulary differs: {len(old.vocabulary)} words then, {len(run.vocabulary)} now": old.vocabulary
            != run.vocabulary,
            "the lexicon differs": old.lexicon.digest != run.lexicon.digest,
            "only one of them has an init_from": bool(old.config.init_from) != bool(run.config.init_from),
        }
        _refuse(run.folder, [change for change, holds in changed.items() if holds])
    write_csv(run.folder / "splits.csv", ("id", "patient", "split"), ((s.id, s.patient, s.split) for s in data.studies))
    write_csv(
        run.folder / "skipped.csv", ("id", "reason", "detail"), (dataclasses.astuple(s)[:3] for s in data.skipped)
    )
    run.save()


def describe_data(data: PreparedData) -> None:
    splits = Counter(study.split for study in data.studies)
    _logger.info("%d studies: %s.", len(data.studies), ", ".join(f"{splits[name]} {name}" for name in SPLITS))
    for reason, count in Counter(study.reason for study in data.skipped).items():
        _logger.warning("%d studies are left out: %s.", count, reason)
