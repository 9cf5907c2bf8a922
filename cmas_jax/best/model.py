"""`best`'s model: CMAS, held to an agenda and to a phrasebook.

The agenda has one item for each finding that the reader observed or, in the Impression, that the Findings state. A
writer may only choose a word that continues one of the phrasebook's sentences that are open to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from cmas_jax.best.agenda import AgendaAgents, AgendaNetwork
from cmas_jax.best.statements import BuiltInSentences
from cmas_jax.best.wording import Items, Wording, fit_wording, with_stock
from cmas_jax.config.schema import DecodeConfig, ModelConfig
from cmas_jax.errors import InputError
from cmas_jax.models import layout
from cmas_jax.models.cmas.model import Cmas
from cmas_jax.models.cmas.plain import Draft, Openings, OpenWords
from cmas_jax.models.interface import (
    HEDGING_SETTINGS,
    Batch,
    Corpus,
    Generation,
    Inputs,
    ModelSpec,
    TrainingData,
    Variables,
)
from cmas_jax.models.registry import register
from cmas_jax.models.search import IMPOSSIBLE, hypotheses
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import PAD

_MOST_STUDIES = 20_000  # whose sentences are vetted


@register("cmas_grounded")
@dataclass(frozen=True)
class Grounded(Cmas):
    network = AgendaNetwork
    reads_settings = (*Cmas.reads_settings, "model.normal_sentences", "model.hedges", *HEDGING_SETTINGS)

    def __post_init__(self) -> None:
        if not self.spec.backbone.reader:
            raise InputError(
                f"{self.spec.config.name} writes what the reader observes. Set config.backbone.reader to True."
            )

    @classmethod
    def built_in_words(cls, config: ModelConfig, lexicon: Lexicon) -> Sequence[str]:
        return BuiltInSentences(lexicon).words() if config.hedges else ()

    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        return super().init(key, inputs, corpus) | {"constants": Wording.blank(self.spec).constants(self.spec)}

    def prepare(self, variables: Variables, data: TrainingData) -> Variables:
        assert data.codec
        chosen = np.sort(np.random.default_rng(0).permutation(data.splits["train"])[:_MOST_STUDIES])
        wording = fit_wording(self.spec, [data.studies[index] for index in chosen], data.codec)
        if self.spec.section == "findings" and self.spec.config.normal_sentences:
            wording = with_stock(wording, self.spec, data)
        return variables | {"constants": wording.constants(self.spec)}

    def quoted_sentences(self, variables: Variables) -> Sequence[Int[Array, " words"]]:
        wording = Wording.blank(self.spec)._replace(**variables["constants"])
        normal = wording.normal[~wording.last_resort]
        rows = np.unique(np.concatenate([normal, wording.abnormal.reshape(-1, normal.shape[1])]), axis=0)
        return list(rows[rows[:, 0] != PAD])

    def agents_for_imitating(self, variables: Variables, batch: Batch) -> AgendaAgents:
        """They follow the reference's own agenda, in its own words, so that they learn to trust theirs."""
        assert batch.sentence_terms is not None
        agenda = layout.keep(batch.sentence_terms, batch.targets.actions == ABNORMAL, self.spec.max_sentences) > 0
        return AgendaAgents(self.build_network(), variables["params"], agenda)

    def agents_for_writing(self, variables: Variables, inputs: Inputs, abnormal_bias: float = 0.0) -> AgendaAgents:
        """The reader has applied the bias already."""
        agenda = Wording.of(variables["constants"], self.spec).items(inputs, self.spec).terms
        return AgendaAgents(self.build_network(), variables["params"], agenda)

    def openings(self, variables: Variables, inputs: Inputs, options: DecodeConfig) -> Openings:
        wording = Wording.of(variables["constants"], self.spec)
        of_study = wording.items(inputs, self.spec), wording.barred(inputs, self.spec)
        items, barred = layout.repeat_rows(of_study, options.samples)
        return _OpenSentences(self.spec, options, wording, items, barred)

    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        """Without its attention: the reader's maps show where a finding was seen."""
        return super().generate(variables, inputs, keys, options)._replace(attention=None)

    def skips_padding(self, options: DecodeConfig) -> bool:
        return False

    def for_decoding(self, variables: Variables) -> Variables:
        """The loop with hooks reads the weights as they are."""
        return variables


@dataclass(frozen=True)
class _OpenSentences(Openings):
    """Each item of the agenda gets one of its wordings. Normal sentences take the room that those leave.

    The Findings go organ by organ: they pass over none about which something can be said.
    """

    spec: ModelSpec
    options: DecodeConfig
    wording: Wording
    items: Items
    barred: Bool[Array, "rows normal"]  # the normal sentences that would deny a finding

    def choices(self, draft: Draft) -> Float[Array, "rows choices"]:
        normal, item_is_next = self._open(draft)
        has_normal = normal.any(-1)
        can_stop = (draft.choices[:, 0] != STOP) | ~has_normal  # a section is empty only if nothing can be said
        steer = jnp.zeros((len(can_stop), 3))
        steer = steer.at[:, STOP].set(jnp.where(can_stop, -self.options.report_end_penalty, IMPOSSIBLE))
        steer = steer.at[:, ABNORMAL].set(jnp.where(item_is_next, 0, IMPOSSIBLE))
        return steer.at[:, NORMAL].set(jnp.where(has_normal, 0, IMPOSSIBLE))

    def words(self, draft: Draft, choice: int) -> OpenWords:
        copies = hypotheses(self.options)
        if choice == NORMAL:
            sentences, allowed = jnp.asarray(self.wording.normal)[None], jnp.repeat(self._open(draft)[0], copies, 0)
        else:
            item = jnp.arange(len(self.barred)), (draft.choices == ABNORMAL).sum(-1)
            sentences = jnp.repeat(self.items.wordings.at[item].get(mode="clip"), copies, 0)
            allowed = sentences[..., 0] != PAD
        by_word = jnp.moveaxis(sentences, -1, 0)

        def is_open(begun: Array, count: Array) -> Array:
            same = by_word == begun.T[: len(by_word), :, None]
            continued = allowed & (same | (jnp.arange(len(by_word)) >= count)[:, None, None]).all(0)
            closed = jnp.zeros((len(begun), self.spec.vocabulary), bool)
            return closed.at[jnp.arange(len(begun))[:, None], jnp.where(continued, by_word[count], PAD)].set(True)

        return is_open

    def _open(self, draft: Draft) -> tuple[Bool[Array, "rows normal"], Bool[Array, " rows"]]:
        """The normal sentences that may come next, and whether the next item may."""
        spec, wording, items = self.spec, self.wording, self.items
        lengths, count = (wording.normal != PAD).sum(-1), (draft.choices != STOP).sum(-1, keepdims=True)
        is_said = jnp.arange(items.organs.shape[1]) < (draft.choices == ABNORMAL).sum(-1, keepdims=True)
        room = jnp.where(is_said, 0, (items.wordings != PAD).sum(-1).max(-1))  # that the items to come need
        is_due = (room > 0).any(-1, keepdims=True)
        written = (draft.words[..., : wording.normal.shape[1], None] == wording.normal.T).all(2).any(1) & (lengths > 0)

        normal = (lengths > 0) & ~self.barred & ~(written @ wording.overlaps)
        normal &= (draft.length + room.sum(-1))[:, None] + lengths <= spec.max_tokens
        normal &= count + (room > 0).sum(-1, keepdims=True) < spec.max_sentences
        if spec.section == "impression":  # it says once, and last, that all else is well
            normal &= ~(is_due | (draft.choices == NORMAL).any(-1, keepdims=True))
        usual = normal & ~wording.last_resort
        normal = jnp.where(usual.any(-1, keepdims=True) | is_due | (count > 0), usual, normal)

        reached = jnp.maximum(_most(wording.organs, written), _most(items.organs, is_said))
        of_item = -_most(-items.organs, room > 0)
        # A stock was chosen to be said in full. From all the sentences, one on each organ is enough.
        owed = (
            wording.organs >= reached
            if spec.config.normal_sentences and spec.config.hedges
            else wording.organs > reached
        )
        following = jnp.minimum(of_item, -_most(-wording.organs, normal & owed))
        return normal & (reached <= wording.organs) & (wording.organs <= following), (of_item == following)[:, 0]


def _most(organs: Array | np.ndarray, among: Bool[Array, "rows sentences"]) -> Float[Array, "rows 1"]:
    return jnp.where(among, organs, -jnp.inf).max(-1, keepdims=True)
