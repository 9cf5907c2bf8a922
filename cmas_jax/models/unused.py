"""Refuses a setting that would do nothing, so that nobody publishes a sweep over one."""

from collections.abc import Iterator

from cmas_jax.config.schema import Config
from cmas_jax.config.values import FIELDS, OWN_FIELDS, Values, changed, members, under, without
from cmas_jax.errors import InputError
from cmas_jax.models.interface import HEDGING_SETTINGS
from cmas_jax.models.registry import model_class

_SCORING_A_REWARD = ("reinforce.reward", "reinforce.smooth", "reinforce.fault_penalty")


def refuse_unused(config: Config, chosen: Values) -> None:
    """`chosen` is what the user has set. Presets serve many models, and may hold more than one of them reads."""
    if faults := under(unused_fields(config), *changed(chosen)):
        lines = [f"config.{name} would do nothing, as {cause}" for name, cause in faults.items()]
        raise InputError.listing("Some settings have no effect:", lines, "Leave them out.")


def unused_fields(config: Config) -> dict[str, str]:
    """Each with the cause."""
    return {name: cause for fields, cause in _unused(config) for name in under(FIELDS, *fields)}


def _unused(config: Config) -> Iterator[tuple[list[str], str]]:
    """Fields or sections that nothing reads under this config, each with the cause."""
    data, train, decode, runtime = config.data, config.train, config.decode, config.runtime
    backbone, sizes = config.backbone, f"backbone.{config.backbone.name}"
    scoring = (*_SCORING_A_REWARD, *members(config)) if train.select == "reward" else ()
    reinforcing = without(under(FIELDS, "reinforce"), *scoring)
    model = model_class(config.model.name)
    read_by_reader = ("decode.abnormal_bias", "decode.findings_bias") if backbone.reader else ()
    rules: list[tuple[object, list[str], str]] = [
        (data.path or data.download, ["data.phantoms"], "an archive is named"),
        (data.path, ["data.download"], "data.path names the archive"),
        (not data.path, ["data.images", "data.columns"], "data.path names no archive"),
        (backbone.name in ("resnet50", "tiny", "precomputed"), ["backbone.frozen_layers"], "the backbone is no ViT"),
        (backbone.name not in ("dinov2", "vit"), ["backbone.bfloat16"], "the backbone is neither dinov2 nor vit"),
        (backbone.name == "precomputed", ["backbone.image_size"], "the features are precomputed"),
        (
            backbone.weights != "random" and backbone.name in ("dinov2", "vit", "precomputed") and not config.init_from,
            list(without(under(FIELDS, sizes), f"{sizes}.revision")),
            "the backbone's own files give its sizes",
        ),
        (config.tuning.labels == "none", list(without(under(FIELDS, "tuning"), "tuning.labels")), "nothing is tuned"),
        (config.tuning.labels != "chestxray14", ["tuning.images"], "tuning.labels is not 'chestxray14'"),
        (
            not backbone.reader,
            ["model.classifier_labels", "reader", "decode.precision", "decode.probabilities"],
            "the run has no reader, as best's has",
        ),
        (not config.model.hedges, list(HEDGING_SETTINGS), "model.hedges is False"),
        (
            config.model.sections == "findings",
            ["model.impression_inputs", "train.impression_epochs", "train.findings", "reinforce.sections"],
            "no Impression is trained",
        ),
        (config.model.impression_inputs == "vision", ["train.findings"], "the Impression reads the image alone"),
        ("reinforce.bleu4" not in members(config), ["reinforce.smooth"], "the reward is not bleu4"),
        (train.select == "last", ["train.patience"], "train.select keeps the last weights"),
        (train.objective != "reinforce", list(reinforcing), "train.objective is not 'reinforce'"),
        (
            config.init_from and config.reinforce.sections == "both",
            ["reinforce.imitation_epochs", "reinforce.imitation_learning_rate"],
            "the run starts from init_from's weights",
        ),
        (
            True,
            [name for name in model.ignored_settings() if name not in read_by_reader],
            f"{config.model.name} ignores it",
        ),
        (
            decode.drawn == 1 and "model.metransformer" in model.ignored_settings(),
            ["decode.vote"],
            "there is one report to vote on. See decode.samples",
        ),
        (decode.method != "sample", ["decode.temperature", "decode.samples"], "decode.method is not 'sample'"),
        (decode.method != "beam", ["decode.beam_size"], "decode.method is not 'beam'"),
        (decode.method != "greedy", ["decode.findings_beam"], "decode.method is not 'greedy'"),
        (
            not (runtime.distributed or runtime.coordinator),
            ["runtime.devices"],
            "the job has one process",
        ),
        (
            True,
            [name for name in without(FIELDS, "eval", *members(config)) if name not in OWN_FIELDS],
            "the config does not name what it is an option of",
        ),
    ]
    yield from ((fields, cause) for applies, fields, cause in rules if applies)
