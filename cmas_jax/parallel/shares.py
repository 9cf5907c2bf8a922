from cmas_jax.parallel.hosts import job_shares  # noqa: F401
