"""`plain.follow` as a program of live steps. Round n is every report's n-th sentence."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cmas_jax.models import layout
from cmas_jax.models.cmas import steps
from cmas_jax.models.cmas.network import Agents, Scene
from cmas_jax.models.scheduled.lstm import gates_stage, hidden_of, word_step
from cmas_jax.models.scheduled.program import Program, Stage, widths
from cmas_jax.models.scheduled.run import run
from cmas_jax.text.vocabulary import BOS, EOS, PAD


def follow(
    agents: Agents,
    scene: Scene,
    tokens: Int[Array, "rows length"],
    choices: Int[Array, "rows sentences"],
    dropout: Array | None,
    cues: Float[Array, "rows sentences hidden"] | None,
) -> tuple[Float[Array, "rows sentences hidden"], Float[Array, "rows sentences"]]:
    spec, sources, width = agents.spec, agents.network.sources, widths(len(tokens))
    (rows, length), sentences, size = tokens.shape, spec.max_sentences, spec.config.hidden_size
    candidates = rows // len(scene.state.hidden)

    # A slot is a report's n-th sentence, and a node is one token.
    slots, nodes = jnp.arange(rows * sentences), jnp.arange(tokens.size)
    slot_row, slot_round = jnp.divmod(slots, sentences)
    node_round, word = layout.sentence_ids(tokens).ravel(), layout.word_positions(tokens).ravel()
    node_slot, targets = nodes // length * sentences + node_round, tokens.ravel()
    node_choice = jnp.where(targets != PAD, choices.ravel().at[node_slot].get(mode="clip"), 0)
    previous_word = jnp.where(word == 0, BOS, jnp.roll(targets, 1))
    scored = ~layout.must_end_sentence(word, nodes % length, spec)

    # "global" has a row for each slot, then each study's first state.
    # "local" has a row for each node, then each slot's primed writer, then a row of zeros.
    primed, zeros = len(nodes) + slots, len(nodes) + len(slots)
    last_node = jnp.zeros_like(slots).at[jnp.where(targets == EOS, node_slot, len(slots))].set(nodes, mode="drop")
    study, first = slot_row // candidates, slot_round == 0
    of_study = steps.study_rows(agents.params, scene)
    frozen = ("/mask",) if spec.config.region_size else ("/mask", "image/values")
    memories = {name: value for name, value in of_study.items() if not name.endswith(frozen)}
    constants = {name: value for name, value in of_study.items() if name not in memories} | {"targets": targets}
    memories |= {
        "global": jnp.concatenate([jnp.zeros((len(slots), 2 * size)), jnp.concatenate(scene.state, -1)]),
        "local": jnp.zeros((zeros + 1, 2 * size)),
        "log_probs": jnp.zeros((len(nodes), 1)),
    }
    prime_reads = {"global": ("global", slots)}
    if cues is not None:
        memories["cues"], prime_reads["cue"] = cues.reshape(-1, size), ("cues", slots)
    output_reads = {"state": ("local", nodes), "target": ("targets", nodes)}
    if dropout is not None:
        constants["dropout"], output_reads["dropout"] = dropout, ("dropout", nodes // length)

    encoding = Stage(
        lambda dense, read: steps.gse_step(sources, dense, read)[0],
        steps.gse_layers(agents.params, sources),
        {
            "global": ("global", jnp.where(first, len(slots) + study, slots - 1)),
            "local": ("local", jnp.where(first, zeros, jnp.roll(last_node, 1))),
        }
        | {name: (name, study) for name in of_study},
        ("global", slots),
        first | (jnp.roll(choices.ravel(), 1) > 0),
        width.heavy,
        tape="gse",
        round=slot_round,
    )
    before, primings, writings, after = [], [], [], []
    for index in agents.writers:
        writer, own = agents.params[f"writers_{index}"], node_choice == 1 + index
        embedding, gates = f"embedding_{index}", f"gates_{index}"
        memories |= {embedding: writer["embed"]["embedding"], gates: jnp.zeros((spec.vocabulary, 4 * size))}
        priming = Stage(
            functools.partial(steps.prime_step, "resize" in writer),
            steps.prime_layers(writer),
            prime_reads,
            ("local", primed),
            choices.ravel() == 1 + index,
            width.step,
            tape="prime",
            round=slot_round,
        )
        writing = Stage(
            word_step,
            {"recurrent": writer["lstm"]["recurrent"]},
            {
                "state": ("local", jnp.where(word == 0, len(nodes) + node_slot, nodes - 1)),
                "gates": (gates, previous_word),
            },
            ("local", nodes),
            own,
            width.step,
            tape="words",
            round=node_round,
            level=word,
        )
        before.append(
            gates_stage(embedding, gates, writer["lstm"]["input"], spec.vocabulary, previous_word, own, width.bulk)
        )
        primings.append(priming)
        writings.append(writing)
        after.append(
            Stage(
                steps.target_log_prob,
                {"output": writer["output"]},
                output_reads,
                ("log_probs", nodes),
                own & scored,
                width.bulk,
            )
        )

    program = Program(
        memories,
        ("global", "log_probs"),
        constants,
        tuple(before),
        (encoding, *primings, *writings),  # interleaved, XLA would copy "local" to run two backward loops at once
        tuple(after),
        sentences,
        spec.max_words + 1,
    )
    results = run(program, width.bulk, spec.compute_dtype)
    global_states = hidden_of(results["global"][: len(slots)]).reshape(rows, sentences, size)
    return global_states, layout.sum_by_sentence(results["log_probs"].reshape(tokens.shape), tokens, sentences)
