"""What only the baselines have."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting


@dataclass(frozen=True)
class BaselinesConfig:
    attention_penalty: float = setting(1.0, "SoftAtt: the weight of the doubly stochastic penalty", low=0)
    top_tags: int = setting(10, "CoAtt: how many of the likeliest tags it attends to", low=1)
    tag_weight: float = setting(1.0, "CoAtt: the weight of the tag classifier's loss", low=0)
    templates: int = setting(100, "HRGR-Agent: the most template sentences", low=1)
    template_min_reports: int = setting(2, "HRGR-Agent: the fewest training reports that hold a template", low=1)
