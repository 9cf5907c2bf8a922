"""The agents' steps as the fast path runs them: on a few rows at a time, with the plain modules' weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cmas_jax.models.cmas.network import Scene
from cmas_jax.models.cmas.writer import writable
from cmas_jax.models.layers import Memory, attend
from cmas_jax.models.scheduled.lstm import cell_of, hidden_of, next_state
from cmas_jax.models.scheduled.program import Dense, Layer


def gse_layers(params: dict[str, Any], sources: tuple[str, ...]) -> dict[str, Layer]:
    gse = params["gse"]
    queries = {f"{source}/query": gse[f"attention_{source}"]["query"] for source in sources}
    return {**queries, "context": gse["context"], **gse["lstm"]}


def prime_layers(writer: dict[str, Any]) -> dict[str, Layer]:
    return {"input": writer["lstm"]["input"]} | ({"resize": writer["resize"]} if "resize" in writer else {})


def study_rows(params: dict[str, Any], scene: Scene) -> dict[str, Array]:
    """What `gse_step` reads of a study, with one row for each."""
    rows: dict[str, Array] = {}
    for source, memory in scene.memories.items():
        score = params["gse"][f"attention_{source}"]["score"]
        rows |= {f"{source}/{part}": value for part, value in memory._asdict().items()}
        rows[f"{source}/score"] = jnp.broadcast_to(score, (len(memory.keys), len(score)))
    return rows


def gse_step(sources: tuple[str, ...], dense: Dense, read: dict[str, Array]) -> tuple[Array, Array]:
    """`GlobalStateEncoder.__call__`. `read` has the last global state, the last writer's state, and study rows."""
    previous, local = read["global"], hidden_of(read["local"])
    query = jnp.concatenate([local, hidden_of(previous)], -1)
    attended, weights = [], []
    for source in sources:
        memory = Memory(*(read[f"{source}/{part}"] for part in Memory._fields))
        value, weight = attend(memory, dense(f"{source}/query", query), read[f"{source}/score"])
        attended.append(value)
        weights.append(weight)
    context = jnp.tanh(dense("context", jnp.concatenate([*attended, local], -1)))
    return next_state(dense("input", context) + dense("recurrent", hidden_of(previous)), cell_of(previous)), weights[0]


def prime(resizes: bool, dense: Dense, global_state: Array) -> Array:
    """`Writer.prime`. The state before it is zero, so there is no recurrent product."""
    return next_state(dense("input", dense("resize", global_state) if resizes else global_state), 0.0)


def prime_step(resizes: bool, dense: Dense, read: dict[str, Array]) -> Array:
    return prime(resizes, dense, hidden_of(read["global"]) + read.get("cue", 0.0))


def target_log_prob(dense: Dense, read: dict[str, Array]) -> Array:
    logits = dense("output", hidden_of(read["state"]) * read.get("dropout", 1.0))
    logits = writable(logits, jnp.zeros(len(logits), bool))
    target = jnp.where(jnp.arange(logits.shape[-1]) == read["target"][:, None], logits, 0).sum(-1, keepdims=True)
    return target - jax.nn.logsumexp(logits, -1, keepdims=True)
