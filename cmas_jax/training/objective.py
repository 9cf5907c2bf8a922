from cmas_jax.training.trainer import Objective, mean_loss  # noqa: F401
