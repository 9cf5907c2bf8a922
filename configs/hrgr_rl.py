"""HRGR-Agent's second stage: REINFORCE on each sentence's gain in CIDEr.

python -m cmas_jax.main --config=configs/hrgr_rl.py --config.init_from=RUN   continues a run of configs/hrgr.py
python -m cmas_jax.main --config=configs/hrgr_rl.py                          trains by imitation first
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "hrgr"
    config.model.impression_inputs = "vision"
    config.train.objective = "reinforce"
    config.train.epochs = 6
    config.train.learning_rate = 5e-5
    config.train.select = "cider"
    config.reinforce.reward = "cider"
    if "phantoms" not in preset:  # each sentence is drawn blind to the words before it, so samples stray and run long
        config.decode.update(temperature=0.5, report_end_penalty=0.0)
    return config
