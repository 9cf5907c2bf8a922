"""Makes a run folder, or checks that it can be resumed."""

import dataclasses
import logging
from collections import Counter

from etils import epath

from cmas_jax.config.schema import Config
from cmas_jax.config.setting import Role
from cmas_jax.config.values import to_values, with_role, without
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import SECTIONS, SPLITS
from cmas_jax.errors import InputError
from cmas_jax.io.files import write_csv
from cmas_jax.io.limits import MAX_REPORT_CHARACTERS
from cmas_jax.io.progress import tracked
from cmas_jax.metrics.clinical import frequent_terms
from cmas_jax.parallel import hosts
from cmas_jax.pipeline import resuming
from cmas_jax.runs.run import SPLITS_FILE, Run
from cmas_jax.sharing.words import choose_vocabulary
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import Vocabulary

_logger = logging.getLogger(__name__)


def refuse_unlike_hosts(config: Config) -> None:
    """Hosts with different settings would wait for each other in different places."""
    values = to_values(config)
    first, *others = hosts.gather_json(without(values, *with_role(values, Role.LOCAL)))
    if faults := [
        f"config.{name} is {value!r} in process 0 and {other.get(name)!r} in process {process}"
        for process, other in enumerate(others, 1)
        for name, value in first.items()
        if other.get(name) != value
    ]:
        raise InputError.listing("The processes have different configs:", faults, "Give each the same flags.")


def plan_run(config: Config, data: PreparedData, parent: Run | None, folder: epath.Path) -> Run:
    """The vocabulary and the scored terms come from the training split alone."""
    begun = resuming.begun_run(folder)  # it keeps its words and its lexicon, which its weights know by number
    if not any(study.text(section) for study in data.studies if study.split == "train" for section in SECTIONS):
        return _run_of_labels(config, data, parent, begun, folder)
    if parent and parent.language != data.language:
        raise InputError(f"{parent.folder} writes {parent.language!r}, but these reports are in {data.language!r}.")
    lexicon = _lexicon(config, data.language, parent, begun)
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
    if config.model.indication:
        _check_indications(data)
    vocabulary = begun.vocabulary if begun else choose_vocabulary(data.studies, config, labeller, parent)
    terms = {
        section: frequent_terms(labeller.label(text, section) for text in tracked("Labelling", own, "reports"))
        for section, own in texts.items()
    }
    terms = {section: own for section, own in terms.items() if config.model.sections in ("both", section)}
    if not terms:
        raise InputError("config.model.sections is 'findings', but no training study has Findings. Set it to 'both'.")
    return Run(folder, config, vocabulary, lexicon, terms, data.fingerprint, data.synthetic)


def _run_of_labels(
    config: Config, data: PreparedData, parent: Run | None, begun: Run | None, folder: epath.Path
) -> Run:
    """Labels train the reader alone. The run keeps its parent's writers, or has none."""
    if not config.backbone.reader:
        raise InputError("No training study has a report. Labels alone can only train a reader: use --config=best.")
    lexicon = _lexicon(config, parent.language if parent else data.language, parent, begun)
    if parent and parent.sections and lexicon.terms != parent.lexicon.terms:
        raise InputError(
            f"The lexicon has other terms than the writers of {parent.folder} know, and labels alone cannot teach "
            "them those. Leave out config.text.lexicon."
        )
    vocabulary, terms = (parent.vocabulary, parent.scored_terms) if parent else (Vocabulary(), {})
    return Run(folder, config, vocabulary, lexicon, terms, data.fingerprint, data.synthetic)


def _check_indications(data: PreparedData) -> None:
    if long := [s.origin for s in data.studies if len(s.indication) > MAX_REPORT_CHARACTERS]:
        raise InputError.listing(f"These indications are over the limit of {MAX_REPORT_CHARACTERS:,} characters:", long)
    if not any(study.indication for study in data.studies if study.split == "train"):
        raise InputError(
            "config.model.indication is True, but no training study has an indication. "
            "Name its column, as in data.columns='indication=Reason'."
        )


def _lexicon(config: Config, language: str, parent: Run | None, begun: Run | None) -> Lexicon:
    if not config.text.lexicon:
        if begun and not begun.config.text.lexicon and begun.language == language:
            return begun.lexicon
        if parent:
            return parent.lexicon
    return Lexicon.load(config.text.lexicon, language)


def open_run(run: Run, data: PreparedData) -> None:
    """Writes the run's description, unless the folder holds a different run."""
    if old := Run.find(run.folder):
        run = resuming.take_over(old, run, data)
    resuming.record_data_parts(run, data)
    write_csv(run.folder / SPLITS_FILE, ("id", "patient", "split"), ((s.id, s.patient, s.split) for s in data.studies))
    write_csv(
        run.folder / "skipped.csv", ("id", "reason", "detail"), (dataclasses.astuple(s)[:3] for s in data.skipped)
    )
    run.save()


def describe_data(data: PreparedData) -> None:
    splits = Counter(study.split for study in data.studies)
    _logger.info("%d studies: %s.", len(data.studies), ", ".join(f"{splits[name]} {name}" for name in SPLITS))
    for reason, count in Counter(study.reason for study in data.skipped).items():
        _logger.warning("%d studies are left out: %s.", count, reason)
