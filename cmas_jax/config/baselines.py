"""What only the baselines have."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting


@dataclass(frozen=True)
class BaselinesConfig:
    templates: int = setting(100, "HRGR-Agent: the most template sentences", low=1)
