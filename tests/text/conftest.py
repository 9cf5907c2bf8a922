import pytest

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon


@pytest.fixture(scope="session")
def labellers():
    return {language: Labeller(Lexicon.load("", language)) for language in ("en", "zh")}
