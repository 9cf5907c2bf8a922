"""CoAtt: a sentence LSTM attends to regions and predicted tags, and a word LSTM writes.

python -m cmas_jax.main --config=configs/coatt.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "coatt"
    config.model.impression_inputs = "vision"
    if "phantoms" not in preset:  # each sentence is drawn blind to the words before it, so samples stray and run long
        config.decode.update(temperature=0.5, report_end_penalty=1.5)
    return config
