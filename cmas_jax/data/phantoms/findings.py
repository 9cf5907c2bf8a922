from cmas_jax.data.phantoms import LEFT, RIGHT, TERMS, Finding, choose_findings  # noqa: F401
