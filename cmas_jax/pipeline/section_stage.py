"""Trains the model of each section, and selects its weights on the validation split."""

import dataclasses
import functools
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from cmas_jax.config.schema import TrainConfig
from cmas_jax.data.batches import steps_per_epoch
from cmas_jax.data.study import SECTIONS
from cmas_jax.inference.context import Context
from cmas_jax.inference.decoder import GivenFindings, texts_of
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.models.backend import quick_compiling
from cmas_jax.models.interface import Corpus, Inputs, Reports, TrainingData, Variables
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


def train_sections(context: Context, parent: Run | None) -> None:
    """Threads compile every stage at once. A stage that needs its program sooner waits for that thread."""
    run, due = context.run, []
    for section in run.sections:
        if parent and not any(context.references(context.split("train"), section)):  # labels teach the reader alone
            hosts.on_lead(functools.partial(_copy_section, parent, run, section))
        elif not hosts.on_lead(functools.partial(has_finished, run, section)):
            due.append(SectionStages(context, section, parent))
    compiler = ThreadPoolExecutor(len(SECTIONS))
    try:
        if jax.process_count() == 1:  # several hosts must compile in one order
            for stages in due:
                compiler.submit(stages.compile)  # a failure is dropped here, as the stage itself will meet it
        for stages in due:
            stages.train()
    finally:
        compiler.shutdown(cancel_futures=True)


class SectionStages:
    """Making one needs no other section's weights, so it can be compiled while that section trains."""

    def __init__(self, context: Context, section: str, parent: Run | None) -> None:
        run = context.run
        self._context, self.section, self._model = context, section, model_of(run, section)
        self._parent = parent if parent and section in parent.sections else None
        unwritten = GivenFindings.of([""], run.codec) if section == "impression" else None
        self._training, self._held_out = (
            Examples(SectionText.encode(context.data.studies, split, section, run.codec), read, unwritten)
            for split, read in (("train", context.taught_inputs), ("validation", context.inputs))
        )
        text = self._training.text
        _describe(text, section)
        frequencies = DocumentFrequencies.build(text.tokens)
        hosts.on_lead(lambda: run.write(f"{section}-ngrams", frequencies.to_arrays()))
        self._reward = Reward(run.config.reinforce, frequencies, run.codec, section)
        self._decoder = context.decoder(section)
        self._trainers = [(own, self._trainer(own)) for own in _objectives(run, section, bool(self._parent))]

        def init(seed: int, inputs: Inputs, backbone: object) -> Variables:
            return self._model.init(jax.random.key(seed), inputs, Corpus(text.tokens, text.actions, backbone))

        self._init = jax.jit(init, compiler_options=quick_compiling())
        backbone = run.read("backbone") if self._model.starts_from_backbone else None
        self._init_arguments = run.config.seed, self._training.inputs(np.zeros(1, int)), backbone

    def compile(self) -> None:
        shapes = self._init.eval_shape(*self._init_arguments)
        for settings, trainer in self._trainers:
            if settings.objective == "imitation":  # REINFORCE has no batch until it has sampled one
                trainer.traced(shapes).lower().compile()
        if not self._parent:
            self._init.lower(*self._init_arguments).compile()
        self._decoder.traced(shapes, self._held_out.inputs).lower().compile()

    def train(self) -> None:
        context, run, section = self._context, self._context.run, self.section
        if section == "impression":
            for examples, split in ((self._training, "train"), (self._held_out, "validation")):
                examples.findings = _findings_to_read(context, examples.text.studies, split)
        validation = _validation(context, section, self._held_out, self._reward)
        splits = {name: context.split(name) for name in ("train", "validation")}
        data = TrainingData(context.data.studies, splits, context.inputs, run.labeller, run.sections, run.codec)
        variables = self._model.prepare(self._initial_variables(), data)
        for index, (settings, trainer) in enumerate(self._trainers):
            stage = Stage(
                f"{section}-{settings.objective}",
                settings.epochs,
                validation,
                settings.validate_every,
                settings.patience,
                validate_first=bool(self._parent) or index > 0,
                keep_last=settings.select == "last",
                checkpoint_seconds=settings.checkpoint_seconds,
            )
            variables, progress = train(trainer, stage, variables, run.folder)
            _describe_change(stage.name, progress)
        hosts.on_lead(lambda: run.write(section, variables))
        before, selected = progress.validation_at(0), progress.validation_at(progress.best_step)
        hosts.on_lead(lambda: record_finish(run, section, {"before": before, "selected": selected}))

    def _trainer(self, settings: TrainConfig) -> Trainer:
        config, mesh, model, training = self._context.run.config, self._context.mesh, self._model, self._training
        reinforces = settings.objective == "reinforce"
        objective = Reinforce(model, training, self._reward, mesh) if reinforces else Imitation(model, training)
        steps = settings.epochs * steps_per_epoch(len(training), settings.batch_size)
        optimiser = optimiser_of(dataclasses.replace(config, train=settings), steps, model)
        ahead = not self._context.archive.asks_other_hosts
        return Trainer(objective, optimiser, mesh, settings.batch_size, config.seed, settings.accumulate, ahead)

    def _initial_variables(self) -> Variables:
        if not self._parent:
            return jax.device_get(self._init(*self._init_arguments))
        inherited = self._parent.read(self.section)
        if jax.tree.map(np.shape, inherited) == jax.tree.map(np.shape, self._init.eval_shape(*self._init_arguments)):
            return inherited
        return grown(inherited, jax.device_get(self._init(*self._init_arguments)))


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
    own: dict[str, Any] = {"epochs": reinforce.imitation_epochs, "learning_rate": reinforce.imitation_learning_rate}
    if run.config.backbone.head_components:  # a writer learns late to follow a head, and scores would pick a blind one
        own["select"] = "last"
    first = dataclasses.replace(settings, objective="imitation", decay=False, **own)
    if settings.objective == "imitation":
        stages = [settings]
    elif reinforce.sections not in (section, "both"):
        stages = [first]
    else:
        stages = [settings] if inherits else [first, settings]
    most = settings.impression_epochs if section == "impression" else 0
    return [dataclasses.replace(stage, epochs=min(stage.epochs, most or stage.epochs)) for stage in stages]


def _findings_to_read(context: Context, studies: np.ndarray, split: str) -> GivenFindings:
    run = context.run
    uses_references = split == "train" and run.config.train.findings == "reference"
    findings = context.references(studies, "findings") if uses_references else [""] * len(studies)
    if model_of(run, "impression").spec.sees_findings:
        lacking = np.flatnonzero([not own for own in findings])
        if split == "train" and run.config.decode.drawn > 1:  # a vote on every training study would outlast training
            context = context.with_decoding(samples=1)
        for row, generated in zip(lacking, context.write(studies[lacking], "findings"), strict=True):
            findings[row] = generated
    return GivenFindings.of(findings, run.codec)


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
