"""Our best recipe, beyond the paper: a tuned backbone, a term classifier that sets CMAS's agenda, then REINFORCE.

python -m cmas_jax.main --config=configs/best.py                                       the phantoms
python -m cmas_jax.main --config=configs/best.py --config.data.path=studies.csv        learns the reports' terms
python -m cmas_jax.main --config=configs/best.py:tags --config.data.path=studies.csv   learns the tags column
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config, presets = default_config(preset, own=("tags",)), preset.split(",")
    config.tuning.labels = config.model.classifier_labels = "tags" if "tags" in presets else "terms"
    config.model.update(name="cmas_guided", impression_inputs="text")
    config.train.update(objective="reinforce", select="bleu4+f1", clip_norm=0.0)
    config.reinforce.update(reward="corpus_bleu4=1,agenda=0.1", fault_penalty=0.01, sections="findings")
    config.decode.update(ban_unknown=True, ban_repeats=True, drop_contradictions=True)
    if "phantoms" in presets:
        config.train.update(epochs=2, learning_rate=2e-4)
        return config
    config.tuning.update(epochs=4, learning_rate=2e-4)
    config.model.update(hidden_size=128, embedding_size=128, region_size=64, dropout=0.2)
    config.train.update(epochs=10, learning_rate=5e-4)
    config.reinforce.update(imitation_epochs=12, imitation_learning_rate=3e-3)
    return config
