"""A setting that nothing would read is refused. Nothing is trained."""

import pytest

from cmas_jax.config import default_config
from cmas_jax.config.loading import packaged_configs
from cmas_jax.errors import InputError
from cmas_jax.pipeline.job import planned

ARCHIVE = {"data.path": "studies.csv", "backbone.weights": "random"}


def plan(config, settings, tmp_path):
    with planned(config, tmp_path, settings) as (checked, _):
        return checked


@pytest.mark.parametrize(
    ("config", "name", "value", "beside"),
    [
        ("il", "decode.precision", 0.5, {}),
        ("il", "decode.temperature", 0.5, {}),
        ("il", "decode.beam_size", 5, {}),
        ("il", "reinforce.rollouts", 2, {}),
        ("il", "train.patience", 2, {}),
        ("il", "train.impression_epochs", 2, {"model.sections": "findings"}),
        ("il", "tuning.epochs", 2, ARCHIVE),
        ("il", "data.phantoms", 99, ARCHIVE),
        ("il", "backbone.frozen_layers", 2, {}),
        ("il", "backbone.dinov2.revision", "a", {}),
        ("il", "runtime.devices", "1", {}),
        ("il", "model.classifier_labels", "tags", {}),
        ("il", "decode.vote", "bleu4", {}),
        ("il", "model.metransformer.experts", 2, {}),
        ("cnn_rnn", "decode.abnormal_bias", 1, {}),
        ("cnn_rnn", "train.findings", "generated", {}),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused_by_name(tmp_path, config, name, value, beside):
    plan(config, beside, tmp_path)
    with pytest.raises(InputError, match=f"config.{name} would do nothing"):
        plan(config, beside | {name: value}, tmp_path)


@pytest.mark.parametrize("name", packaged_configs())
def test_what_a_packaged_config_sets_is_never_refused(tmp_path, name):
    assert plan(name, {}, tmp_path).recipe == plan(name, ARCHIVE, tmp_path).recipe == name


def test_a_config_of_the_users_own_counts_as_flags_do_but_its_presets_do_not(tmp_path):
    config = default_config("reading,phantoms")
    assert plan(config, {}, tmp_path).reinforce.imitation_epochs == 8
    config.reinforce.rollouts = 2
    with pytest.raises(InputError, match=r"reinforce\.rollouts would do nothing"):
        plan(config, {}, tmp_path)


def test_the_papers_imitation_departs_from_the_defaults_only_where_the_paper_does(tmp_path):
    config = plan("il:paper", ARCHIVE, tmp_path)
    assert (config.train.learning_rate, config.model.hidden_size, config.model.dropout) == (5e-4, 512, 0)
    assert (config.backbone.head_components, config.decode.report_end_penalty, config.decode.clean) == (0, 0, "off")


def test_a_flag_may_leave_a_value_of_the_users_own_config_idle(tmp_path):
    config = default_config("phantoms")
    config.model.impression_inputs = "vision"
    assert plan(config, {"model.sections": "findings"}, tmp_path).model.sections == "findings"
