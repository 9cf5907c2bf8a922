"""Each model says which of the optional settings it reads, so that a run can refuse the others."""

from cmas_jax.models.baselines.flat_baseline import FlatBaseline
from cmas_jax.models.interface import HEDGING_SETTINGS, ReportModel
from cmas_jax.models.registry import model_class


def test_a_model_ignores_the_settings_that_it_does_not_declare():
    assert {"decode.abnormal_bias", "model.baselines.templates"} <= set(model_class("coatt").ignored_settings())
    assert "model.baselines.top_tags" not in model_class("coatt").ignored_settings()
    assert "decode.abnormal_bias" in model_class("cmas_w").ignored_settings()
    assert "decode.abnormal_bias" not in model_class("cmas").ignored_settings()


def test_a_plugin_that_declares_nothing_is_refused_only_what_it_cannot_read():
    class Gru(FlatBaseline): ...

    class OwnDecoding(Gru):
        def generate(self, variables, inputs, keys, options): ...

    class FromScratch(ReportModel): ...

    assert Gru.ignored_settings() == ("decode.abnormal_bias", "decode.findings_bias", *HEDGING_SETTINGS)
    assert OwnDecoding.ignored_settings() == FromScratch.ignored_settings() == ()
