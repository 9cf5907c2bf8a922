from cmas_jax.training.imitation import Examples, SectionText  # noqa: F401
