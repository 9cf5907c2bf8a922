from cmas_jax.testing import ModelContract


class TestTagger(ModelContract):
    name = "tagger"
