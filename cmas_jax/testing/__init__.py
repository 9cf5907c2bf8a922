"""The tests that every model must pass, for a plug-in's own test suite."""

from cmas_jax.testing.contract import ModelContract

__all__ = ["ModelContract"]
