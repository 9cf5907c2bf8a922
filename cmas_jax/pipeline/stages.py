"""A run from start to finish. Each stage does only what is still missing."""

import dataclasses
import logging
from pathlib import Path

import jax
from etils import epath

from cmas_jax.config.schema import Config, DataConfig
from cmas_jax.data.cache_contents import in_use, note_use, source_name
from cmas_jax.data.prepared import DIFFERENT_DATA, PreparedData, prepare
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.evaluation.evaluator import Evaluation, evaluate
from cmas_jax.evaluation.leaks import record_training_images, warn_of_leaks
from cmas_jax.evaluation.results import write_results
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.encoder import FrozenEncoder
from cmas_jax.features.head import fit_head
from cmas_jax.features.views import frontal_first, give_view_finder
from cmas_jax.inference.context import Context
from cmas_jax.inference.gate import learn_familiar_features
from cmas_jax.io.files import PathLike, cache_root
from cmas_jax.metrics.meteor import check_meteor
from cmas_jax.metrics.registry import loaded_metrics
from cmas_jax.metrics.voting import voting_weights
from cmas_jax.models.backbones.backbone import backbone_of, build_backbone
from cmas_jax.models.interface import ModelSpec
from cmas_jax.models.registry import build_model
from cmas_jax.pages.report import write_report
from cmas_jax.parallel import hosts, runtime
from cmas_jax.parallel.hosts import job_shares
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.pipeline import resuming, workdir
from cmas_jax.pipeline.backbone_stage import confirm_stored_features, freeze_backbone
from cmas_jax.pipeline.reader_stage import give_reader
from cmas_jax.pipeline.section_stage import train_sections
from cmas_jax.rewards.registry import weighted_rewards
from cmas_jax.runs.claim import claimed
from cmas_jax.runs.run import Run
from cmas_jax.sharing.words import record_patient_counts

_logger = logging.getLogger(__name__)


def train_and_evaluate(config: Config, path: PathLike) -> Evaluation:
    folder, cache, mesh = epath.Path(path), cache_root(config.runtime.cache), DataMesh()
    workdir.refuse_unlike_hosts(config)
    _check_before_any_work(config, folder)
    parent = _whole_run(config.init_from) if config.init_from else None
    with claimed(folder, config.runtime.peer_timeout), in_use(cache):
        hosts.on_lead(lambda: resuming.refuse_changed_config(config, folder))
        data = prepare(config.data, cache, ("train", "validation", config.eval.split), job_shares())
        workdir.describe_data(data)
        if len(set(hosts.gather_json(data.fingerprint))) > 1:
            raise InputError(DIFFERENT_DATA)
        run = workdir.plan_run(config, data, parent, folder)
        hosts.on_lead(lambda: workdir.open_run(run, data))
        hosts.on_lead(lambda: record_patient_counts(run, data.studies, parent))
        hosts.on_lead(lambda: record_training_images(run, data, parent))
        hosts.on_lead(lambda: give_view_finder(run, data))
        data = frontal_first(run, data, config.data, cache)
        freeze_backbone(run, data, parent, mesh, cache)
        frozen = _frozen_features(run, data, cache)
        note_use(frozen.folder, f"{config.backbone.name} on {source_name(config.data)}")
        if backbone_of(run).stored:
            confirm_stored_features(run, frozen)
        hosts.on_lead(lambda: learn_familiar_features(run, data, frozen))
        hosts.on_lead(lambda: fit_head(run, data, frozen, parent, cache))
        give_reader(run, data, frozen, parent, mesh, cache)
        context = Context(run, data, frozen, mesh)
        train_sections(context, parent)
        before = None
        if parent:
            parent = dataclasses.replace(parent, config=dataclasses.replace(parent.config, eval=config.eval))
            if parent.config.decode.probabilities:  # its own table is of other studies
                parent = parent.with_decoding(probabilities=config.decode.probabilities)
            before = Context(parent, data, _frozen_features(parent, data, cache), mesh)
        evaluation = evaluate(context, config.eval.split, before)
        if parent:
            warn_of_leaks(evaluation, parent, "the run that this one started from")
        hosts.on_lead(lambda: write_results(evaluation, folder))
        write_report(context, evaluation)
        return evaluation


def evaluate_on(run: Run, source: DataConfig, split: str) -> Evaluation:
    """Scores a trained run on one split of another data set, or on "all" of it."""
    cache = cache_root()
    source = dataclasses.replace(source, stored_size=run.config.data.stored_size, crop=run.config.data.crop)
    data = prepare(source, cache, () if split == "all" else (split,))
    workdir.describe_data(data)
    if data.language != run.language and any(study.findings or study.impression for study in data.studies):
        raise InputError(f"{run.folder} writes {run.language!r}, but these reports are in {data.language!r}.")
    if run.config.model.indication and not any(study.indication for study in data.studies):
        _logger.warning("%s reads the indication, but none of these studies has one.", run.folder)
    split = "all" if all(study.split == split for study in data.studies) else split
    with in_use(cache):
        runtime.log_devices()
        mesh, data = DataMesh(), frontal_first(run, data, source, cache)
        frozen = _frozen_features(run, data, cache)
        note_use(frozen.folder, f"{run.config.backbone.name} on {source_name(source)}")
        evaluation = evaluate(Context(run, data, frozen, mesh), split)
    if not any("constant" in systems for systems in evaluation.scores.values()):
        _logger.info("The controls that copy training reports need a training split apart from the scored studies.")
    warn_of_leaks(evaluation, run, "this run")
    return evaluation


def _whole_run(path: str) -> Run:
    run = Run.open(path)
    for section in run.sections:
        if not run.has(section):
            raise InputError(f"{run.folder} has not finished training {section.capitalize()}. Run its command again.")
        run.read(section)  # so that damage is found before any work
    return run


def _check_before_any_work(config: Config, folder: epath.Path) -> None:
    if config.init_from and epath.Path(config.init_from).resolve() == folder.resolve():
        raise InputError("--workdir and config.init_from name the same run. Name a new --workdir.")
    check_meteor(config.eval.meteor)
    loaded_metrics(config.eval.options)
    voting_weights(config.decode.vote)
    weighted_rewards(config.reinforce)
    build_backbone(config.backbone)
    for section in SECTIONS:
        build_model(ModelSpec.of(config, section, vocabulary=1, terms=1))


def context_of(run: Run, data: PreparedData, mesh: DataMesh, cache: Path) -> Context:
    """For the data as `prepare` gives it."""
    data = frontal_first(run, data, run.config.data, cache)
    return Context(run, data, _frozen_features(run, data, cache), mesh)


def _frozen_features(run: Run, data: PreparedData, cache: Path) -> FeatureCache:
    encoder = FrozenEncoder(backbone_of(run), run.read("backbone"), DataMesh(jax.local_devices()))
    return FeatureCache.build(data, encoder, cache)
