"""CMAS by REINFORCE. It continues any model's run; with no init_from, it trains by imitation first.

python -m cmas_jax.main --config=configs/rl.py --config.init_from=RUN         with the settings that work
python -m cmas_jax.main --config=configs/rl.py:paper --config.init_from=RUN   as the paper states it
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,two_writers,{preset}", own=("paper",))
    config.train.update(objective="reinforce", epochs=2, impression_epochs=1, warmup_steps=0)
    config.train.update(validate_every=1, select="last")
    if "paper" in preset.split(","):
        config.train.update(learning_rate=1e-6, decay=False, select="reward")
        config.reinforce.update(baseline="none", rollouts=1, smooth=False)
        return config
    config.train.learning_rate = 8e-4
    config.reinforce.trains = "normal_writer"  # the others would learn to assert the commonest finding of everyone
    config.reinforce.fault_penalty = 0.03  # or it learns "no pneumothorax or pleural effusion or pneumothorax"
    config.decode.report_end_penalty = 0.0  # the reward teaches the length
    # After the stock normal text that it learns, the planner calls the abnormality writer less often.
    is_real_cmas = config.model.name == "cmas" and "phantoms" not in preset.split(",")
    config.decode.findings_bias = 1.0 if is_real_cmas else 0.0
    return config
