"""Our best recipe, beyond the paper: a reader finds and places each finding, and CMAS says so in vetted sentences.

python -m cmas_jax.main --config=configs/best.py                                       the phantoms
python -m cmas_jax.main --config=configs/best.py --config.data.path=studies.csv        learns the reports' terms
python -m cmas_jax.main --config=configs/best.py:tags --config.data.path=studies.csv   learns the tags column
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config, presets = default_config(preset, own=("tags",)), preset.split(",")
    config.backbone.update(reader=True, head_components=0, head_classes=0)
    config.model.update(name="cmas_grounded", impression_inputs="text")
    config.model.classifier_labels = "tags" if "tags" in presets else "terms"
    config.train.update(select="last", validate_every=10)
    config.decode.report_end_penalty = 10.0  # the Findings go on while there is something to say
    if "phantoms" in presets:
        config.tuning.labels = config.model.classifier_labels
        config.train.update(learning_rate=4e-3, epochs=4)
        return config
    config.backbone.update(name="dinov2", frozen_layers=8, bfloat16=True)
    config.text.update(max_tokens=96, max_sentences=12)
    config.model.update(hidden_size=96, embedding_size=96, dropout=0.1, normal_sentences=7)
    config.train.update(learning_rate=5e-3, epochs=4, impression_epochs=1)
    return config
