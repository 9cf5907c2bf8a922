"""CMAS's agents, keeping to an agenda."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from cmas_jax.best.agenda import AgendaEncoder, Cues, keep_to_agenda
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.cmas.network import Agents, Follow, Network
from cmas_jax.models.interface import Inputs
from cmas_jax.models.search import choose
from cmas_jax.text.encoding import ABNORMAL


class GuidedNetwork(Network):
    def setup(self) -> None:
        super().setup()
        self.agenda = AgendaEncoder(self.spec.config.hidden_size, self.spec.compute_dtype)

    def __call__(self, inputs: Inputs) -> None:
        self.agenda(jnp.zeros((1, 1, self.spec.terms), bool))
        super().__call__(inputs)


@dataclass(frozen=True)
class GuidedAgents(Agents):
    cues: Cues

    @classmethod
    def of(cls, agents: Agents, agenda: Bool[Array, "batch items terms"]) -> "GuidedAgents":
        return cls(agents.network, agents.params, agents._call(lambda network: network.agenda(agenda)))

    def read(self, follow: Follow, choices: Int[Array, "rows sentences"]) -> tuple[Array, Array]:
        abnormal = choices == ABNORMAL
        cue, due = self.cues.after(jnp.cumsum(abnormal, -1) - abnormal)
        global_states, words = follow(cue)
        return keep_to_agenda(self.plan(global_states + cue), due), words

    def decide(
        self, global_state: Array, earlier: Int[Array, "rows sentences"], uniform: Array, options: DecodeConfig
    ) -> tuple[Array, Array, Array]:
        """The abnormal bias has made the agenda longer or shorter, so the planner does without it."""
        cue, due = self.cues.after((earlier == ABNORMAL).sum(-1))
        return *choose(keep_to_agenda(self.plan(global_state + cue), due), uniform, options), global_state + cue
