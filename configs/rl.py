"""CMAS by REINFORCE. It continues any model's run; with no init_from, it trains by imitation first.

python -m cmas_jax.main --config=configs/rl.py --config.init_from=RUN         a baseline, smoothing, a tuned rate
python -m cmas_jax.main --config=configs/rl.py:paper --config.init_from=RUN   as the paper states it
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}", own=("paper",))
    config.train.objective = "reinforce"
    config.train.epochs = 6
    config.train.learning_rate = 5e-5
    config.train.select = "reward"
    if "paper" in preset.split(","):
        config.train.learning_rate = 1e-6
        config.reinforce.baseline = "none"
        config.reinforce.rollouts = 1
        config.reinforce.smooth = False
    return config
