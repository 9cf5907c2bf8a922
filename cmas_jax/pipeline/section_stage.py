"""Trains the model of one section, and selects its weights on the validation split."""

import dataclasses
import logging

import jax
import numpy as np
from flax import traverse_util

from cmas_jax.config.schema import TrainConfig
from cmas_jax.data.batches import steps_per_epoch
from cmas_jax.inference.context import Context
from cmas_jax.inference.decoder import GivenFindings, texts_of
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.models.interface import Corpus, Reports, TrainingData, Variables
from cmas_jax.models.registry import model_of
from cmas_jax.parallel import hosts
from cmas_jax.pipeline.resuming import has_finished, record_finish
from cmas_jax.runs.run import Run
from cmas_jax.training.imitation import Examples, Imitation, SectionText
from cmas_jax.training.loop import Progress, Stage, train
from cmas_jax.training.reinforce import Reinforce
from cmas_jax.training.reward import Reward
from cmas_jax.training.trainer import Trainer, Validate, optimiser_of, validation_by_loss

_logger = logging.getLogger(__name__)

_LOGGED_SCORES = ("bleu4", "cider", "f1", "distinct_reports", "commonest_report_share")


def train_section(context: Context, section: str, parent: Run | None) -> None:
    run, mesh, config = context.run, context.mesh, context.run.config
    if parent and not any(context.references(context.split("train"), section)):  # labels teach the reader alone
        hosts.on_lead(lambda: _copy_section(parent, run, section))
        return
    if hosts.on_lead(lambda: has_finished(run, section)):
        return
    training, held_out = (_examples(context, section, split) for split in ("train", "validation"))
    _describe(training.text, section)
    frequencies = DocumentFrequencies.build(training.text.tokens)
    hosts.on_lead(lambda: run.write(f"{section}-ngrams", frequencies.to_arrays()))
    reward, model = Reward(config.reinforce, frequencies, run.codec, section), model_of(run, section)
    validation = _validation(context, section, held_out, reward)
    inherits = parent is not None and section in parent.sections
    variables = _initial_variables(run, section, training, parent if inherits else None)
    splits = {name: context.split(name) for name in ("train", "validation")}
    data = TrainingData(context.data.studies, splits, context.inputs, run.labeller, run.sections, run.codec)
    variables = model.prepare(variables, data)
    for index, settings in enumerate(_objectives(run, section, inherits)):
        if section == "impression" and 0 < settings.impression_epochs < settings.epochs:
            settings = dataclasses.replace(settings, epochs=settings.impression_epochs)
        reinforces = settings.objective == "reinforce"
        objective = Reinforce(model, training, reward, mesh) if reinforces else Imitation(model, training)
        steps = settings.epochs * steps_per_epoch(len(training), settings.batch_size)
        optimiser = optimiser_of(dataclasses.replace(config, train=settings), steps, model)
        stage = Stage(
            f"{section}-{settings.objective}",
            settings.epochs,
            validation,
            settings.validate_every,
            settings.patience,
            validate_first=inherits or index > 0,
            keep_last=settings.select == "last",
            checkpoint_seconds=settings.checkpoint_seconds,
        )
        ahead = not context.archive.asks_other_hosts
        trainer = Trainer(objective, optimiser, mesh, settings.batch_size, config.seed, settings.accumulate, ahead)
        variables, progress = train(trainer, stage, variables, run.folder)
        _describe_change(stage.name, progress)
    hosts.on_lead(lambda: run.write(section, variables))
    before, selected = progress.validation_at(0), progress.validation_at(progress.best_step)
    hosts.on_lead(lambda: record_finish(run, section, {"before": before, "selected": selected}))


def _validation(context: Context, section: str, examples: Examples, reward: Reward) -> Validate:
    run, select, rows = context.run, context.run.config.train.select, np.arange(len(examples))
    if select == "loss":  # nothing is decoded, which for some models takes longer than an epoch
        return validation_by_loss(Imitation(model_of(run, section), examples), context.mesh, run.config.eval.batch_size)
    scorer = context.scorer(examples.text.studies, section)

    def by_reports(variables: Variables) -> dict[str, float]:
        written = context.decoder(section).reports(variables, examples.inputs, rows)
        earned = reward(written, Reports(examples.text.tokens, examples.text.actions))  # type: ignore[arg-type]
        scored = scorer.score(texts_of(written, run.codec))
        scores = {"reward": float(earned.scores.mean())} | {name: scored[name] for name in _LOGGED_SCORES}
        return scores | {"selection": sum(scores[name] for name in select.split("+") if name != "last")}

    return by_reports


def _copy_section(parent: Run, run: Run, section: str) -> None:
    for name in filter(parent.has, (f"{section}-ngrams", section)):
        run.write(name, parent.read(name))


def _objectives(run: Run, section: str, inherits: bool) -> list[TrainConfig]:
    """REINFORCE cannot start from random weights."""
    settings, reinforce = run.config.train, run.config.reinforce
    own = {"epochs": reinforce.imitation_epochs, "learning_rate": reinforce.imitation_learning_rate, "decay": False}
    first = dataclasses.replace(settings, objective="imitation", **own)  # type: ignore[arg-type]
    if settings.objective == "imitation":
        return [settings]
    if reinforce.sections not in (section, "both"):
        return [first]
    return [settings] if inherits else [first, settings]


def _examples(context: Context, section: str, split: str) -> Examples:
    run = context.run
    text = SectionText.encode(context.data.studies, split, section, run.codec)
    if section == "findings":
        return Examples(text, context.inputs)
    uses_references = split == "train" and run.config.train.findings == "reference"
    findings = context.references(text.studies, "findings") if uses_references else [""] * len(text.studies)
    if model_of(run, section).spec.sees_findings:
        lacking = np.flatnonzero([not own for own in findings])
        for row, generated in zip(lacking, context.write(text.studies[lacking], "findings"), strict=True):
            findings[row] = generated
    return Examples(text, context.inputs, GivenFindings.of(findings, run.codec))


def _initial_variables(run: Run, section: str, training: Examples, parent: Run | None) -> Variables:
    model, inputs = model_of(run, section), training.inputs(np.zeros(1, int))
    backbone = run.read("backbone") if model.starts_from_backbone else None

    def init(seed: int, inputs: object, backbone: object) -> Variables:
        return model.init(jax.random.key(seed), inputs, Corpus(training.text.tokens, training.text.actions, backbone))  # type: ignore[arg-type]

    if parent is None:
        return jax.device_get(jax.jit(init)(run.config.seed, inputs, backbone))
    inherited = parent.read(section)
    if jax.tree.map(np.shape, inherited) == jax.tree.map(np.shape, jax.eval_shape(init, 0, inputs, backbone)):
        return inherited
    return grown(inherited, jax.device_get(jax.jit(init)(run.config.seed, inputs, backbone)))


def grown(old: Variables, fresh: Variables) -> Variables:
    """The old weights, with fresh ones for what is new: more words, terms or positions."""
    kept, merged = traverse_util.flatten_dict(old), {}
    for name, array in traverse_util.flatten_dict(fresh).items():
        shared = tuple(slice(min(sizes)) for sizes in zip(array.shape, kept[name].shape, strict=True))
        merged[name] = np.array(array)
        merged[name][shared] = kept[name][shared]
    return traverse_util.unflatten_dict(merged)


def _describe(text: SectionText, section: str) -> None:
    name = section.capitalize()
    _logger.info(
        "%s: %d training studies have it; %d long sentences were split.", name, len(text.studies), text.split_sentences
    )
    if text.cut_studies:
        _logger.warning(
            "%s: training sees only the start of %d reports. Raise text.max_tokens and text.max_sentences to use all.",
            name,
            text.cut_studies,
        )


def _describe_change(stage: str, progress: Progress) -> None:
    before, after = progress.validation_at(0), progress.validation_at(progress.best_step)
    if before and after:
        changes = [f"{k} {before[k]:.4g} to {after[k]:.4g}" for k in before if k not in ("step", "split", "selection")]
        _logger.info("%s changed validation %s.", stage, ", ".join(changes))
        if not progress.best_step:
            _logger.warning("%s never beat its starting weights on validation data, so those are kept.", stage)
