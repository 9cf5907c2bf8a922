"""CMAS by REINFORCE. It continues any model's run; with no init_from, it trains by imitation first.

python -m cmas_jax.main --config=configs/rl.py --config.init_from=RUN         with the settings that work
python -m cmas_jax.main --config=configs/rl.py:paper --config.init_from=RUN   as the paper states it
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}", own=("paper",))
    # A section keeps its starting weights unless the validation reward rises.
    config.train.update(objective="reinforce", impression_epochs=1, warmup_steps=0, validate_every=1, select="reward")
    presets = preset.split(",")
    if config.model.name == "cmas" and "phantoms" not in presets:  # at il.py's temperature, its samples would be alike
        config.decode.update(vote="bleu4=1,clinical_f1=0.5", report_end_penalty=4.5)
    if "paper" in presets:
        config.train.update(epochs=2, learning_rate=1e-6, decay=False)
        config.reinforce.update(baseline="none", rollouts=1, smooth=False)
        return config
    config.train.update(epochs=1, learning_rate=5e-4)
    # The paper's reward alone favours short reports, and with no imitation the words drift out of grammar.
    config.reinforce.update(reward="bleu4=1,corpus_bleu4=2,clinical_f1=1", imitation_weight=0.02)
    return config
