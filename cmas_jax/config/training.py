"""Optimisation, evaluation and the machine."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting
from cmas_jax.plugins import Options


@dataclass(frozen=True)
class TrainConfig:
    objective: str = setting("imitation", "what is optimised", choices=("imitation", "reinforce"))
    epochs: int = setting(30, "the most passes over the training split, for each section", low=1)
    impression_epochs: int = setting(0, "if above 0, the most passes for the Impression, which overfits sooner", low=0)
    batch_size: int = setting(32, "studies in a step, over all devices", low=1)
    accumulate: int = setting(1, "each device takes its share of a batch in this many parts, to save memory", low=1)
    order: str = setting("grain", "which library shuffles the training studies", choices=("grain", "numpy"))
    learning_rate: float = setting(5e-4, "Adam's rate", low=0)
    warmup_steps: int = setting(0, "steps over which the rate rises from 0", low=0)
    pretrained_rate: float = setting(1.0, "the rate of weights that were pretrained, as a multiple of Adam's", low=0)
    decay: bool = setting(False, "let the rate fall in a line to 0 over the epochs")
    clip_norm: float = setting(0.0, "the largest gradient norm; 0 means no clipping", low=0)
    select: str = setting(
        "bleu4+f1",
        "the validation score that picks the weights to keep, or the last weights",
        choices=("loss", "reward", "bleu4", "cider", "f1", "bleu4+f1", "last"),
    )
    patience: int = setting(8, "stop after this many validations with no gain; 0 means never", low=0)
    validate_every: int = setting(1, "epochs between validations", low=1)
    checkpoint_seconds: float = setting(60.0, "the most time between checkpoints", low=0)
    findings: str = setting(
        "reference", "the Findings that Impression reads in training", choices=("reference", "generated")
    )


@dataclass(frozen=True)
class ReinforceConfig:
    reward: str = setting(
        "bleu4", "CMAS's two-stream bleu4, corpus_bleu4, cider, clinical_f1, agenda, or a mix: 'cider=1,bleu4=0.5'"
    )
    length: float = setting(1.0, "the length that corpus_bleu4 asks for, as a multiple of the references'", low=0.1)
    fault_penalty: float = setting(0.0, "if above 0, what a garbled, redundant or contradicting sentence costs", low=0)
    entropy: float = setting(0.0, "what a faultless sentence earns for a nat of surprise; it falls to 0", low=0)
    smooth: bool = setting(True, "smooth the reward's BLEU-4")
    discount: float = setting(0.9, "gamma of CMAS eq. 15", low=0, high=1)
    baseline: str = setting("leave_one_out", "subtracted from returns", choices=("none", "leave_one_out", "greedy"))
    trains: str = setting(
        "all", "which weights learn; a model without a normality writer trains all", choices=("all", "normal_writer")
    )
    sections: str = setting("both", "which are reinforced; the other only imitates", choices=("both", "findings"))
    rollouts: int = setting(4, "reports sampled for each study in a step", low=1)
    imitation_epochs: int = setting(30, "with no init_from, imitation comes first, for this long", low=1)
    imitation_learning_rate: float = setting(5e-4, "and at this rate", low=0)
    options: Options = ()


@dataclass(frozen=True)
class EvalConfig:
    split: str = setting("test", "scored when a run ends; use validation while tuning", choices=("test", "validation"))
    protocol: str = setting(
        "auto",
        "tokenisation for scores",
        choices=("auto", "r2gen", "r2gen_published", "letters", "none", "jieba", "characters"),
    )
    meteor: str = setting("", "also score METEOR: see docs/evaluation.md")
    batch_size: int = setting(32, "studies decoded at once, over all devices", low=1)
    options: Options = ()


@dataclass(frozen=True)
class RuntimeConfig:
    cache: str = setting("", "the local cache folder. Empty means $CMAS_JAX_CACHE, or ~/.cache/cmas_jax")
    dtype: str = setting("float32", "of matrix products; weights stay float32", choices=("float32", "bfloat16"))
    profile: bool = setting(False, "write a JAX profile of a few steps into the run's logs")
    distributed: bool = setting(False, "start jax.distributed, which finds a TPU pod or a Slurm job by itself")
    coordinator: str = setting("", "host:port of process 0, to start jax.distributed by hand")
    processes: int = setting(1, "with a coordinator: how many processes there are", low=1)
    process_id: int = setting(0, "with a coordinator: which one this is", low=0)
    devices: str = setting("", "with several processes: this one's GPUs, by their numbers on its machine, as in 2,3")
    peer_timeout: int = setting(60, "seconds of silence after which a process counts as dead", low=2)
