from cmas_jax.rewards.built_in import cider_gains, two_stream_gains  # noqa: F401
