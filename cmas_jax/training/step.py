from cmas_jax.training.trainer import StepRows, TrainState, adam, make_step  # noqa: F401
