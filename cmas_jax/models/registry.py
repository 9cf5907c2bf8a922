"""Finds a model by name. A module anywhere under `models/` registers its own."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TypeVar

import cmas_jax.models
from cmas_jax.errors import InputError
from cmas_jax.models.interface import ModelSpec, ReportModel

M = TypeVar("M", bound=type[ReportModel])

_MODELS: dict[str, type[ReportModel]] = {}


def register(name: str) -> Callable[[M], M]:
    def add(model: M) -> M:
        _MODELS[name] = model
        return model

    return add


@functools.cache
def _import_all() -> None:
    for module in pkgutil.walk_packages(cmas_jax.models.__path__, "cmas_jax.models."):
        importlib.import_module(module.name)


def model_names() -> list[str]:
    _import_all()
    return sorted(_MODELS)


def model_class(name: str) -> type[ReportModel]:
    if name not in model_names():
        raise InputError(f"config.model.name is {name!r}, but must be one of {', '.join(model_names())}.")
    return _MODELS[name]


def build_model(spec: ModelSpec) -> ReportModel:
    return model_class(spec.config.name)(spec)
