from cmas_jax.scoring.label import label  # noqa: F401
