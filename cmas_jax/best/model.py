"""`best`'s model: CMAS, held to an agenda and to a phrasebook.

The agenda has one item for each finding that the reader observed or, in the Impression, that the Findings state. A
writer may only choose a word that continues one of the phrasebook's sentences that are open to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from cmas_jax.best.agenda import AgendaAgents, AgendaNetwork
from cmas_jax.best.wording import Wording, fit_wording, with_stock
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.errors import InputError
from cmas_jax.models import layout
from cmas_jax.models.cmas.model import Cmas
from cmas_jax.models.cmas.plain import Draft, Openings, OpenWords
from cmas_jax.models.interface import Batch, Corpus, Generation, Inputs, ModelSpec, TrainingData, Variables
from cmas_jax.models.registry import register
from cmas_jax.models.search import IMPOSSIBLE, hypotheses
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP
from cmas_jax.text.vocabulary import PAD

_MOST_STUDIES = 20_000  # whose sentences are vetted


@register("cmas_grounded")
@dataclass(frozen=True)
class Grounded(Cmas):
    network = AgendaNetwork
    reads_settings = (*Cmas.reads_settings, "model.normal_sentences")

    def __post_init__(self) -> None:
        if not self.spec.backbone.reader:
            raise InputError(
                f"{self.spec.config.name} writes what the reader observes. Set config.backbone.reader to True."
            )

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

    def agents_for_imitating(self, variables: Variables, batch: Batch) -> AgendaAgents:
        """They follow the reference's own agenda, in its own words, so that they learn to trust theirs."""
        assert batch.sentence_terms is not None
        agenda = layout.keep(batch.sentence_terms, batch.targets.actions == ABNORMAL, self.spec.max_sentences) > 0
        return AgendaAgents(self.build_network(), variables["params"], agenda)

    def agents_for_writing(self, variables: Variables, inputs: Inputs, abnormal_bias: float = 0.0) -> AgendaAgents:
        """The reader has applied the bias already."""
        terms, wordings = self._items(_wording(variables), inputs)
        agenda = jax.nn.one_hot(terms, self.spec.terms, dtype=bool) & (wordings[..., :1, 0] != PAD)
        return AgendaAgents(self.build_network(), variables["params"], agenda)

    def openings(self, variables: Variables, inputs: Inputs, options: DecodeConfig) -> Openings:
        wording = _wording(variables)
        items, barred = layout.repeat_rows((self._items(wording, inputs)[1], wording.barred(inputs)), options.samples)
        return _OpenSentences(self.spec, options, wording, items, barred)

    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        """Without its attention: the reader's maps show where a finding was seen."""
        return super().generate(variables, inputs, keys, options)._replace(attention=None)

    def for_decoding(self, variables: Variables) -> Variables:
        """The loop with hooks reads the weights as they are."""
        return variables

    def _items(self, wording: Wording, inputs: Inputs) -> tuple[Int[Array, "batch items"], Array]:
        """The terms to state, in the order usual in reports, and each one's wordings: all PAD past the last."""
        assert inputs.observed is not None
        wordings = wording.abnormal[np.arange(self.spec.terms), inputs.observed]
        lengths, rows = (wordings != PAD).sum(-1).max(-1), np.arange(len(wordings))[:, None]
        # Where the length limits leave no room for all, the likeliest are stated.
        worth = -wording.order if inputs.chances is None else inputs.chances
        terms = jnp.argsort(jnp.where(lengths > 0, -worth, jnp.inf), -1)[:, : self.spec.max_sentences]
        kept = (lengths[rows, terms] > 0) & (jnp.cumsum(lengths[rows, terms], 1) <= self.spec.max_tokens)
        order = jnp.lexsort((terms, jnp.where(kept, wording.order[terms], jnp.inf)))
        terms, kept = terms[rows, order], kept[rows, order]
        return terms, jnp.where(kept[..., None, None], wordings[rows, terms], PAD)


def _wording(variables: Variables) -> Wording:
    return Wording(**jax.tree.map(jnp.asarray, variables["constants"]))


@dataclass(frozen=True)
class _OpenSentences(Openings):
    """Each item of the agenda gets one of its wordings. Normal sentences take the room that those leave."""

    spec: ModelSpec
    options: DecodeConfig
    wording: Wording
    items: Int[Array, "rows items wordings words"]
    barred: Bool[Array, "rows normal"]  # the normal sentences that would deny a finding

    def choices(self, draft: Draft) -> Float[Array, "rows choices"]:
        has_normal = self._normal(draft).any(-1)
        can_stop = (draft.choices[:, 0] != STOP) | ~has_normal  # a section is empty only if nothing can be said
        steer = jnp.zeros((len(can_stop), 3))
        steer = steer.at[:, STOP].set(jnp.where(can_stop, -self.options.report_end_penalty, IMPOSSIBLE))
        return steer.at[:, NORMAL].set(jnp.where(has_normal, 0, IMPOSSIBLE))

    def words(self, draft: Draft, choice: int) -> OpenWords:
        copies = hypotheses(self.options)
        if choice == NORMAL:
            sentences, allowed = self.wording.normal[None], jnp.repeat(self._normal(draft), copies, 0)
        else:
            item = jnp.arange(len(self.items)), (draft.choices == ABNORMAL).sum(-1)
            sentences = jnp.repeat(self.items.at[item].get(mode="clip"), copies, 0)
            allowed = sentences[..., 0] != PAD
        by_word = jnp.moveaxis(sentences, -1, 0)

        def is_open(begun: Array, count: Array) -> Array:
            same = by_word == begun.T[: len(by_word), :, None]
            continued = allowed & (same | (jnp.arange(len(by_word)) >= count)[:, None, None]).all(0)
            closed = jnp.zeros((len(begun), self.spec.vocabulary), bool)
            return closed.at[jnp.arange(len(begun))[:, None], jnp.where(continued, by_word[count], PAD)].set(True)

        return is_open

    def _normal(self, draft: Draft) -> Bool[Array, "rows normal"]:
        """The normal sentences that deny no finding, repeat nothing, and leave room for the items that are due."""
        spec, normal, lengths = self.spec, self.wording.normal, (self.wording.normal != PAD).sum(-1)
        is_due = jnp.arange(self.items.shape[1]) >= (draft.choices == ABNORMAL).sum(-1, keepdims=True)
        room = jnp.where(is_due, (self.items != PAD).sum(-1).max(-1), 0)
        fits = (draft.length + room.sum(-1))[:, None] + lengths <= spec.max_tokens
        fits &= ((draft.choices != STOP).sum(-1) + (room > 0).sum(-1) < spec.max_sentences)[:, None]
        if spec.section == "impression":  # it says once, and last, that all else is well
            fits &= ~(room.any(-1) | (draft.choices == NORMAL).any(-1))[:, None]
        written = (draft.words[..., : normal.shape[1], None] == normal.T).all(2).any(1) & (lengths > 0)
        return fits & (lengths > 0) & ~self.barred & ~(written @ self.wording.overlaps)
