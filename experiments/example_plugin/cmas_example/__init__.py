"""An example plug-in. Importing it registers a model, a reward and a metric."""

from cmas_example import metric, model, reward

__all__ = ["metric", "model", "reward"]
