"""CMAS without its second writer, and without communication between the two (section 5.2)."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas.model import CMAS_SETTINGS, Cmas
from cmas_jax.models.interface import (
    NO_WRITER,
    Batch,
    Corpus,
    Generation,
    Inputs,
    ReportModel,
    Reports,
    Term,
    Variables,
)
from cmas_jax.models.registry import register
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP
from cmas_jax.text.vocabulary import PAD


@register("cmas_w")
@dataclass(frozen=True)
class OneWriter(Cmas):
    """CMAS_W: one writer, for normal and abnormal sentences alike."""

    actions: tuple[int, ...] = (NO_WRITER,)
    reads_settings = (*CMAS_SETTINGS, "decode.report_end_penalty")


def _join_log_probs(parts: list[Array], actions: Array) -> Array:
    """The sentences of both systems in the order written, then their two decisions to stop as one."""
    values = jnp.concatenate(parts, -1)
    slot = jnp.arange(parts[0].shape[-1])
    spoken = jnp.concatenate([slot < (actions == kind).sum(-1, keepdims=True) for kind in (NORMAL, ABNORMAL)], -1)
    slots = actions.shape[-1] + 1
    is_stop = jnp.arange(slots) == spoken.sum(-1, keepdims=True)
    return layout.keep(values, spoken, slots) + is_stop * jnp.where(spoken, 0, values).sum(-1, keepdims=True)


@register("cmas_nw_aw")
@dataclass(frozen=True)
class SeparateWriters(ReportModel):
    """CMAS_NW,AW: one system learns the normal sentences and another the abnormal; their outputs are concatenated.

    Each system has the length limits to itself, so the output's arrays are twice as long.
    """

    system: ClassVar[type[Cmas]] = Cmas
    reads_indication = True
    reads_settings = OneWriter.reads_settings

    def _systems(self) -> dict[str, Cmas]:
        return {"normal": self.system(self.spec, (NORMAL,)), "abnormal": self.system(self.spec, (ABNORMAL,))}

    def _share(self, reports: Reports, system: Cmas) -> Reports:
        own = reports.actions == system.actions[0]
        in_own = jnp.take_along_axis(own, layout.sentence_ids(reports.tokens), -1, mode="clip") & (
            reports.tokens != PAD
        )
        return Reports(
            layout.keep(reports.tokens, in_own, self.spec.max_tokens),
            layout.keep(reports.actions, own, self.spec.max_sentences),
        )

    def writes_normal(self, name: str) -> bool:
        return name.startswith("normal/")

    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        systems = zip(self._systems().items(), jax.random.split(key), strict=True)
        return {"params": {name: system.init(own, inputs, corpus)["params"] for (name, system), own in systems}}

    def loss(self, variables: Variables, batch: Batch, keys: Key[Array, " batch"] | None) -> dict[str, Term]:
        terms: dict[str, Term] = {}
        for name, system in self._systems().items():
            own = batch._replace(targets=self._share(batch.targets, system))
            if batch.sentence_terms is not None:
                written = batch.targets.actions == system.actions[0]
                own = own._replace(sentence_terms=layout.keep(batch.sentence_terms, written, self.spec.max_sentences))
            loss = system.loss({"params": variables["params"][name]}, own, keys)
            terms |= {f"{name}_{part}": loss[part] for part in ("planner", "foresight") if part in loss}
            terms[name] = loss[name]
        return terms

    def log_probs(self, variables: Variables, inputs: Inputs, reports: Reports) -> Array:
        parts = [
            system.log_probs({"params": variables["params"][name]}, inputs, self._share(reports, system))
            for name, system in self._systems().items()
        ]
        return _join_log_probs(parts, reports.actions)

    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        own_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        parts = [
            system.generate({"params": variables["params"][name]}, inputs, own, options)
            for (name, system), own in zip(self._systems().items(), own_keys, strict=True)
        ]
        (tokens, actions), _, attention = jax.tree.map(lambda *both: jnp.concatenate(both, 2), *parts)
        spoken, slots = actions != STOP, actions.shape[-1]
        return Generation(
            Reports(layout.keep(tokens, tokens != PAD, tokens.shape[-1]), layout.keep(actions, spoken, slots)),
            _join_log_probs([part.log_probs for part in parts], actions),
            None if attention is None else layout.keep(attention, spoken, slots),
        )
