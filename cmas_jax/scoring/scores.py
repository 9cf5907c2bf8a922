from cmas_jax.scoring.compare import compare  # noqa: F401
from cmas_jax.scoring.score import score  # noqa: F401
