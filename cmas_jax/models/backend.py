"""What a model's loops must know of the device that they are traced for."""

from typing import Any

import jax

# A GPU reports to the host after each pass of a loop whose length is not known ahead. So an accelerator takes this
# many words between two such tests, and a CPU, on which a test is free and an idle word is not, takes one.
WORDS_IN_A_PASS = 8


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def quick_compiling() -> dict[str, Any]:
    """XLA's options for a program that runs once or twice. On a CPU it compiles far sooner, and runs slower."""
    if on_accelerator():
        return {}
    older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return {"xla_backend_optimization_level": 0} | older_emitters
