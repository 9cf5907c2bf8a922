from cmas_jax.text.faults import Contradictions  # noqa: F401
