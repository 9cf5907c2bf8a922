"""The example plug-in's model: imitation, and then REINFORCE with its reward.

pip install experiments/example_plugin
python -m cmas_jax.main --config=experiments/example_plugin/config.py
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(preset)
    config.model.update(name="tagger", sections="findings")
    config.model.tagger.term_weight = 2.0
    config.train.update(objective="reinforce", epochs=2, learning_rate=1e-4, validate_every=1)
    config.reinforce.reward = "exact=1,cider=1"
    return config
