"""The Findings state what the reader observed, where it observed it. The Impression restates the Findings."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from cmas_jax.best import writing
from cmas_jax.best.agents import GuidedAgents
from cmas_jax.best.guided import Guided
from cmas_jax.best.stock import with_stock
from cmas_jax.best.wording import Wording, fit_wording
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.errors import InputError
from cmas_jax.models.cmas.model import Cmas
from cmas_jax.models.interface import Corpus, Generation, Inputs, Reports, TrainingData, Variables
from cmas_jax.models.registry import register
from cmas_jax.models.search import draw_uniforms
from cmas_jax.text.vocabulary import PAD

_MOST_STUDIES = 20_000  # whose sentences are vetted


@register("cmas_grounded")
@dataclass(frozen=True)
class Grounded(Guided):
    """It learns as the guided model does. Only its decoding is held to the phrasebook."""

    reads_settings = (*Cmas.reads_settings, "model.normal_sentences")

    def __post_init__(self) -> None:
        if not self.spec.backbone.reader:
            raise InputError("cmas_grounded writes what the reader observes. Set config.backbone.reader to True.")

    @property
    def classifies(self) -> bool:
        return False

    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        return super().init(key, inputs, corpus) | {"constants": Wording.blank(self.spec)._asdict()}

    def prepare(self, variables: Variables, data: TrainingData) -> Variables:
        assert data.codec
        chosen = np.sort(np.random.default_rng(0).permutation(data.splits["train"])[:_MOST_STUDIES])
        wording = fit_wording(self.spec, [data.studies[index] for index in chosen], data.codec)
        if self.spec.section == "findings" and self.spec.config.normal_sentences:
            wording = with_stock(wording, self.spec.config.normal_sentences, data)
        return variables | {"constants": wording._asdict()}

    def quoted_sentences(self, variables: Variables) -> Sequence[Int[Array, " words"]]:
        wording = Wording(**variables["constants"])
        rows = np.unique(
            np.concatenate([wording.normal, wording.abnormal.reshape(-1, wording.normal.shape[1])]), axis=0
        )
        return list(rows[rows[:, 0] != PAD])

    def _items(self, variables: Variables, inputs: Inputs) -> tuple[Int[Array, "batch items"], Array]:
        """The terms to state, in the order usual in reports, and each one's wordings: all PAD past the last."""
        wording = Wording(**jax.tree.map(jnp.asarray, variables["constants"]))
        wordings = wording.abnormal[np.arange(self.spec.terms), inputs.observed]
        lengths, rows = (wordings != PAD).sum(-1).max(-1), np.arange(len(wordings))[:, None]
        # Where the length limits leave no room for all, the likeliest are stated.
        worth = -wording.order if inputs.chances is None else inputs.chances
        terms = jnp.argsort(jnp.where(lengths > 0, -worth, jnp.inf), -1)[:, : self.spec.max_sentences]
        kept = (lengths[rows, terms] > 0) & (jnp.cumsum(lengths[rows, terms], 1) <= self.spec.max_tokens)
        order = jnp.lexsort((terms, jnp.where(kept, wording.order[terms], jnp.inf)))
        terms, kept = terms[rows, order], kept[rows, order]
        return terms, jnp.where(kept[..., None, None], wordings[rows, terms], PAD)

    def agenda(self, variables: Variables, inputs: Inputs, bias: float = 0.0) -> Bool[Array, "batch items terms"]:
        """The reader has applied the bias."""
        terms, wordings = self._items(variables, inputs)
        return jax.nn.one_hot(terms, self.spec.terms, dtype=bool) & (wordings[..., :1, 0] != PAD)

    def for_decoding(self, variables: Variables) -> Variables:
        return variables

    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        assert inputs.observed is not None
        spec, wording = self.spec, Wording(**jax.tree.map(jnp.asarray, variables["constants"]))
        agents = GuidedAgents.of(self._agents(variables), self.agenda(variables, inputs))
        of_study = self._items(variables, inputs)[1], wording.barred(inputs), inputs.views.any(-1)
        items, barred, live = (jnp.repeat(part, options.samples, 0) for part in of_study)
        uniforms = draw_uniforms(keys, options.samples, (spec.max_tokens + spec.max_sentences,))
        written = writing.write(agents, agents.begin(inputs), wording, items, barred, uniforms, live, options)
        generation = Generation(Reports(written.tokens, written.choices), written.log_probs)
        return jax.tree.map(lambda leaf: leaf.reshape(len(keys), options.samples, *leaf.shape[1:]), generation)
