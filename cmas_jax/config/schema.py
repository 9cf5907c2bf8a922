"""The whole config, as frozen dataclasses that the code reads."""

from dataclasses import dataclass, field

from cmas_jax.config.backbone import BackboneConfig, TuningConfig
from cmas_jax.config.data import DataConfig
from cmas_jax.config.model import DecodeConfig, ModelConfig
from cmas_jax.config.setting import setting
from cmas_jax.config.text import TextConfig
from cmas_jax.config.training import EvalConfig, ReinforceConfig, RuntimeConfig, TrainConfig


@dataclass(frozen=True)
class Config:
    seed: int = setting(0, "of weights, batch order and sampling", low=0, high=2**31 - 1)
    init_from: str = setting("", "a run whose model, and data unless other data is named, this run starts from")
    data: DataConfig = field(default_factory=DataConfig)
    text: TextConfig = field(default_factory=TextConfig)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    tuning: TuningConfig = field(default_factory=TuningConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    reinforce: ReinforceConfig = field(default_factory=ReinforceConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
