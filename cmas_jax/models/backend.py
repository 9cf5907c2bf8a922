"""What a model's loops must know of the device that they are traced for."""

import jax

# A GPU reports to the host after each pass of a loop whose length is not known ahead. So an accelerator takes this
# many words between two such tests, and a CPU, on which a test is free and an idle word is not, takes one.
WORDS_IN_A_PASS = 8


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"
