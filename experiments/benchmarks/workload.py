"""The baseline's work, done by the real trainer and decoder: IU X-Ray's Findings, with random image features."""

import dataclasses
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cmas_jax.config.schema import Config, DecodeConfig, ReinforceConfig
from cmas_jax.data.readers.iu_xray import read_open_i_tar
from cmas_jax.features.cache import FeatureCache
from cmas_jax.inference.decoder import SectionDecoder
from cmas_jax.io.files import key_of
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.metrics.voting import Voter
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.models.interface import Corpus, Inputs, ModelSpec
from cmas_jax.models.registry import build_model
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import EOS, Vocabulary
from cmas_jax.training.imitation import Examples, Imitation, SectionText
from cmas_jax.training.reinforce import Reinforce
from cmas_jax.training.reward import Reward
from cmas_jax.training.trainer import Objective, Trainer, adam

WARM_UP = 2  # untimed steps, as the baseline takes
_IMAGES = 128


class Timing(NamedTuple):
    rate: float  # studies a second
    compile_seconds: float  # the warm-up, less what its steps take once compiled
    host_share: float = 0.0  # of the time, spent on rewards or on voting
    words_per_report: float = 0.0


class _Stopwatch:
    """Wraps a function, and keeps its total time and the words in the reports that it is given."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.seconds, self.words = function, 0.0, list[float]()

    def __call__(self, reports: Any, *rest: Any) -> Any:
        start = time.perf_counter()
        result = self._function(reports, *rest)
        self.seconds += time.perf_counter() - start
        self.words.append(float((jax.tree.leaves(reports)[0] > EOS).sum(-1).mean()))  # the tokens come first
        return result


class Workload:
    def __init__(self, reports: Path, config: Config, scratch: Path) -> None:
        self.config, self.mesh, self.batch_size = config, DataMesh(), config.train.batch_size
        studies, sentences = [], []
        for study in read_open_i_tar(reports).studies:  # with the baseline's tokens: letters only, cut at each "."
            own = [words[:30] for part in study.findings.lower().split(".") if (words := re.findall("[a-z]+", part))][
                :12
            ]
            sentences += own
            text = " ".join(f"{' '.join(words).capitalize()}." for words in own)
            studies.append(dataclasses.replace(study, findings=text, split="train"))
        self.vocabulary, labeller = Vocabulary.build(sentences, 3), Labeller(Lexicon.load("", "en"))
        self.codec = SectionCodec(self.vocabulary, labeller, config.text)
        text = SectionText.encode(studies, "train", "findings", self.codec)
        self.frequencies = DocumentFrequencies.build(text.tokens)
        self.examples = Examples(text, _random_features(build_backbone(config.backbone).feature_shape, scratch))
        self.model = build_model(ModelSpec.of(config, "findings", len(self.vocabulary), len(labeller.lexicon.terms)))
        init = jax.jit(lambda inputs: self.model.init(jax.random.key(0), inputs, Corpus(text.tokens, text.actions)))
        self.variables = jax.device_get(init(self.examples.inputs(np.zeros(1, int))))

    def imitate(self, steps: int) -> Timing:
        return self._train(Imitation(self.model, self.examples), self.config.train.learning_rate, steps)

    def reinforce(self, steps: int) -> Timing:
        """One rollout a study, as the paper and the baseline have it."""
        settings = ReinforceConfig(smooth=False, baseline="none", rollouts=1)
        objective = Reinforce(self.model, self.examples, Reward(settings, self.frequencies, self.codec), self.mesh)
        objective.reward = watch = _Stopwatch(objective.reward)  # type: ignore[method-assign]
        return self._watched(self._train(objective, 1e-6, steps), watch)

    def generate(self, steps: int, options: DecodeConfig) -> Timing:
        voter = Voter(options.vote, self.frequencies, self.codec)
        voter.votes = watch = _Stopwatch(voter.votes)  # type: ignore[method-assign]
        decoder = SectionDecoder(self.model, options, voter, self.mesh, self.batch_size, 0)
        variables = self.mesh.replicate(self.variables)

        def decode(batches: int) -> float:
            start, count = time.perf_counter(), len(self.examples)
            load = lambda rows: self.examples.inputs(rows % count)  # noqa: E731
            decoder.reports(variables, load, np.arange(batches * self.batch_size))
            return time.perf_counter() - start

        return self._watched(self._timing(decode(WARM_UP), decode(steps), steps), watch)

    def _train(self, objective: Objective, learning_rate: float, steps: int) -> Timing:
        trainer = Trainer(objective, adam(learning_rate), self.mesh, self.batch_size, 0, self.config.train.accumulate)
        state, marks = self.mesh.replicate(trainer.initial_state(self.variables)), [time.perf_counter()]
        for step, (batch, seeds) in enumerate(trainer.batches(0, WARM_UP + steps), 1):
            state, outcome = trainer.step(state, batch, seeds)
            jax.block_until_ready(outcome)
            if step in (WARM_UP, WARM_UP + steps):
                jax.block_until_ready(state)
                marks.append(time.perf_counter())
        self.variables = jax.device_get(state.variables)
        return self._timing(*np.diff(marks), steps)

    def _timing(self, warm_up: float, timed: float, steps: int) -> Timing:
        return Timing(steps * self.batch_size / timed, max(warm_up - WARM_UP * timed / steps, 0))

    def _watched(self, timing: Timing, watch: _Stopwatch) -> Timing:
        share = watch.seconds / len(watch.words) * timing.rate / self.batch_size
        return timing._replace(host_share=share, words_per_report=float(np.mean(watch.words)))


def _random_features(shape: tuple[int, int], scratch: Path) -> Callable[[np.ndarray], Inputs]:
    """Read from disk for every batch, as a run reads them."""
    keys, random = [[key_of(str(image).encode())] for image in range(_IMAGES)], np.random.default_rng(0)
    cache = FeatureCache(scratch / "x".join(map(str, shape)), keys, shape)
    cache.filled(lambda images: random.random((len(images), *shape)) * 0.2)
    return lambda studies: cache.read(np.where(studies >= 0, studies % _IMAGES, studies))
