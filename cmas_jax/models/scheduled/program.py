"""A recurrent computation as stages of nodes that read and write rows of named memories.

A node runs once, after the nodes whose rows it reads, and writes one row. Nodes of one stage and level are
independent, so they run `width` at a time. Padding is never a node, so it costs nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models import products

Layer = dict[str, Array]  # a Dense layer's "kernel", or that "turned", and its "bias" if it has one
Dense = Callable[[str, Array], Array]  # applies the stage's layer of that name, at most once in a step

NOWHERE = 2**30  # a row beyond every memory: what is written there is dropped


@dataclass(frozen=True)
class Stage:
    step: Callable[[Dense, dict[str, Array]], Array]
    layers: Mapping[str, Layer]
    reads: Mapping[str, tuple[str, Int[Array, " nodes"]]]  # the step's name for it: the memory, and each node's row
    writes: tuple[str, Int[Array, " nodes"]]
    live: Bool[Array, " nodes"]
    width: int
    # A narrow stage records its layers' inputs and outputs on this tape, so that the backward loop repeats no
    # product and forms no weight gradient. Stages that never share a live node can share a tape.
    tape: str | None = None
    round: Int[Array, " nodes"] | int = 0
    level: Int[Array, " nodes"] | int = 0  # within the round


@dataclass(frozen=True)
class Program:
    memories: dict[str, Float[Array, "rows ..."]]  # rows that a node will write start as zeros
    results: tuple[str, ...]
    constants: dict[str, Array] = field(default_factory=dict)  # memories that get no gradient
    before: tuple[Stage, ...] = ()
    each_round: tuple[Stage, ...] = ()
    after: tuple[Stage, ...] = ()
    rounds: int = 1
    levels: int = 1


class Widths(NamedTuple):
    step: int  # rows of a recurrent step
    heavy: int  # of a step with so many weights that they come from memory, not from the cache
    bulk: int  # rows of a product that nothing waits for
    stragglers: int  # so few rows are not worth a step, if more will join them later


def widths(rows: int) -> Widths:
    """A CPU reaches its full rate on eight rows, so more would only add padding."""
    return Widths(8, 16, 128, 3) if rows <= 64 else Widths(16, 32, 128, 6)


def apply_layer(layer: Layer, x: Array) -> Array:
    y = products.narrow_product(x, layer["turned"]) if "turned" in layer else products.product(x, layer["kernel"])
    return y + layer["bias"] if "bias" in layer else y


def dense_of(layers: Mapping[str, Layer]) -> Dense:
    return lambda name, x: apply_layer(layers[name], x)


def cast_kernels(layers: Mapping[str, Layer], dtype: Any) -> dict[str, Layer]:
    return {name: {**layer, "kernel": layer["kernel"].astype(dtype)} for name, layer in layers.items()}


def for_few_rows(layers: Mapping[str, Layer], dtype: Any) -> dict[str, Layer]:
    """Cast, and with each large kernel turned. A loop does this once, before it starts."""
    cast = cast_kernels(layers, dtype)
    for layer in cast.values():
        if layer["kernel"].size >= products.LARGE_KERNEL:
            layer["turned"] = products.transposed(layer.pop("kernel"))
    return cast
