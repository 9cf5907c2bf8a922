"""Finds a model by name. A plug-in, or a module anywhere under `models/`, registers its own."""

from cmas_jax.config.model import ModelConfig
from cmas_jax.models.interface import ModelSpec, ReportModel
from cmas_jax.plugins import Registry

_MODELS = Registry[type[ReportModel]]("model", ModelConfig, "cmas_jax.models")

register, model_names, model_class = _MODELS.register, _MODELS.names, _MODELS.find


def build_model(spec: ModelSpec) -> ReportModel:
    return model_class(spec.config.name)(spec)
