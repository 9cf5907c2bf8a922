"""Every config field, its default and its check."""

from cmas_jax.config.presets import default_config

__all__ = ["default_config"]
