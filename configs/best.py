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
    config.train.update(objective="reinforce", decay=True, select="last", epochs=2, validate_every=10)
    config.reinforce.update(sections="findings", reward="corpus_bleu4=1,cider=0.2", discount=1.0)
    if "phantoms" in presets:
        config.tuning.labels = config.model.classifier_labels
        config.train.learning_rate, config.reinforce.imitation_epochs = 5e-4, 8
        return config
    config.backbone.update(name="dinov2", frozen_layers=8)
    config.text.update(max_tokens=96, max_sentences=12)
    config.model.update(hidden_size=96, embedding_size=96, dropout=0.1, normal_sentences=5)
    config.train.update(learning_rate=3e-3, impression_epochs=1)
    config.reinforce.update(imitation_epochs=6, imitation_learning_rate=5e-3)
    return config
