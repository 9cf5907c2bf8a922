"""Makes a run folder, or checks that it can be resumed."""

import contextlib
import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from cmas_jax.config.schema import Config
from cmas_jax.config.values import differences, to_values, under
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import SECTIONS, SPLITS
from cmas_jax.errors import InputError
from cmas_jax.files import fingerprint, is_remote, read_json, remove_partial_files, write_csv, write_json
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
    "tuning.table",
    "tuning.images",
    "model.fast",
    "train.epochs",
    "train.patience",
    "train.accumulate",
    "train.learning_rate",
    "train.clip_norm",
    "train.checkpoint_seconds",
    "decode",
    "eval",
    "runtime",
)
# What may differ between the hosts of one job: where things lie.
_MAY_DIFFER = ("data.path", "data.images", "data.split_file", "text.lexicon", "runtime.cache", "runtime.process_id")
_DATA_PARTS = "data.json"
_DATA_PARTS_VERSION = 1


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
            for own in (Path(folder), Path(folder, "model"), *Path(folder).glob("logs/**/")):
                remove_partial_files(own, older_than=0)

        hosts.on_lead(claim)
        if not (is_remote(folder) or all(hosts.gather_json((folder / ".lock").exists()))):
            raise InputError(f"Not every host sees {folder}. Name a --workdir on a shared disk, or in a bucket.")
        yield


def refuse_unlike_hosts(config: Config) -> None:
    """Hosts with different settings would wait for each other in different places."""
    values = {name: value for name, value in to_values(config).items() if name not in _MAY_DIFFER}
    first, *others = hosts.gather_json(values)
    if faults := [
        f"config.{name} is {value!r} in process 0 and {other[name]!r} in process {process}"
        for process, other in enumerate(others, 1)
        for name, value in first.items()
        if other[name] != value
    ]:
        raise InputError.listing("The processes have different configs:", faults, "Give each the same flags.")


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
    if "findings" not in texts and config.model.impression_inputs == "text":
        raise InputError(
            "No training study has Findings, so an Impression that is written from them alone would read nothing. "
            "Set config.model.impression_inputs to 'vision'."
        )
    for section in set(parent.sections if parent else ()) - set(texts):
        _logger.warning(
            "No training study has %s, so unlike its parent this run will not write it.", section.capitalize()
        )
    sentences = (s for section in texts.values() for text in section for s in split_sentences(text, data.language))
    words = (sentence_words(sentence, data.language) for sentence in sentences)
    vocabulary = (parent.vocabulary if parent else Vocabulary()).extended(words, config.text.min_count)
    terms = {section: frequent_terms(labeller.label(text, section) for text in own) for section, own in texts.items()}
    terms = {section: own for section, own in terms.items() if config.model.sections in ("both", section)}
    if not terms:
        raise InputError("config.model.sections is 'findings', but no training study has Findings. Set it to 'both'.")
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


def _data_parts(data: PreparedData) -> dict[str, Any]:
    """A fingerprint of each part of a data set, by which to say later which part changed."""
    fields = {
        "ids": ("id",),
        "patients": ("patient",),
        "splits": ("split",),
        "reports": ("findings", "impression", "tags"),
    }
    parts = {name: fingerprint(list(map(attrgetter(*own), data.studies))) for name, own in fields.items()}
    return {"studies": len(data.studies), **parts, "images": data.pixels_fingerprint}


def _changed_parts(folder: epath.Path, data: PreparedData) -> list[str]:
    if not (folder / _DATA_PARTS).exists():
        return ["its reports, images or splits have changed"]
    old, new = read_json(folder / _DATA_PARTS), _data_parts(data)
    if old["studies"] != new["studies"]:
        return [f"{old['studies']} studies then, {new['studies']} now"]
    return [f"its {name} have changed" for name in new if old[name] != new[name]]


def open_run(run: Run, data: PreparedData) -> None:
    """Writes the run's description, unless the folder holds a different run."""
    if (run.folder / DESCRIPTION).exists():
        old = Run.open(run.folder)
        settings = differences(under(to_values(old.config), "data"), to_values(run.config))
        cause = "; ".join([*_changed_parts(run.folder, data), *settings])
        parents = (old.config.init_from, run.config.init_from)
        parent_moved = all(parents) and not (epath.Path(parents[0]) / DESCRIPTION).exists()
        words = sorted(set(old.vocabulary.words) ^ set(run.vocabulary.words))
        changed = {
            f"the data set differs: {cause}": old.data_fingerprint != run.data_fingerprint,
            f"the vocabulary differs: {len(old.vocabulary)} words then, {len(run.vocabulary)} now"
            + (f", and only one has {', '.join(map(repr, words[:5]))}" if words else ""): old.vocabulary
            != run.vocabulary,
            "the lexicon differs": old.lexicon.digest != run.lexicon.digest,
            f"config.init_from was {parents[0]!r} and is now {parents[1]!r}": len(set(parents)) > 1
            and not parent_moved,
        }
        _refuse(run.folder, [change for change, holds in changed.items() if holds])
    write_json(run.folder / _DATA_PARTS, {"version": _DATA_PARTS_VERSION, **_data_parts(data)})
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
