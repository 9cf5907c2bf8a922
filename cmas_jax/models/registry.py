"""Finds a model by name. A plug-in, or a module anywhere under `models/` or `best/`, registers its own."""

from cmas_jax.config.schema import ModelConfig
from cmas_jax.errors import InputError
from cmas_jax.models.interface import ModelSpec, ReportModel
from cmas_jax.plugins import Registry
from cmas_jax.runs.run import Run

_MODELS = Registry[type[ReportModel]]("model", ModelConfig, ("cmas_jax.models", "cmas_jax.best"))

register, model_names, model_class = _MODELS.register, _MODELS.names, _MODELS.find


def build_model(spec: ModelSpec) -> ReportModel:
    model = model_class(spec.config.name)
    if spec.config.indication and not model.reads_indication:
        raise InputError(f"config.model.indication is True, but {spec.config.name} cannot read it. Set it to False.")
    return model(spec)


def model_of(run: Run, section: str) -> ReportModel:
    return build_model(ModelSpec.of(run.config, section, len(run.vocabulary), len(run.lexicon.terms)))
