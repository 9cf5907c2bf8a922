"""Lets a fast loop call a Flax module, and still form that module's matrix products in its own way.

The module's code runs as it is written. Only a Dense layer that is applied to the rows is intercepted, and the loop
supplies its output. Which layers those are is found by tracing the module, so an edit to it needs no change here.
"""

import functools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.extend.core import Jaxpr, Var, get_opaque_trace_state, jaxprs_in_params
from jaxtyping import Array

from cmas_jax.models.products import Layer, apply_layer, dense_product

_logger = logging.getLogger(__name__)

Params = dict[str, Any]
Arrays = dict[str, Array]
Others = dict[tuple[str, ...], Array]  # by the parts of a path, as a weight's own name may hold a slash
Dense = Callable[[str, Array], Array]  # applies the layer at that path, at most once in a step

_ROWS = 100_003  # of the trace: a prime, so that the rows can be told from every other axis


@dataclass(frozen=True)
class Part:
    """A module with its weights and all its methods. Unlike a bound module, it can be called inside JAX's loops."""

    module: nn.Module
    params: Params

    @classmethod
    def of(cls, bound: nn.Module) -> "Part":
        module, variables = bound.unbind()
        return cls(module, variables.get("params", {}))  # type: ignore[arg-type]

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self.module.apply, {"params": self.params}, method=method)

    def __call__(self, *arguments: Any) -> Any:
        return self.module.apply({"params": self.params}, *arguments)


class Weights(NamedTuple):
    """What a step reads of its module's weights, by path."""

    layers: dict[str, Layer]  # the Dense layers whose products the loop supplies
    others: Others  # what the module applies itself


def dense_layers(params: Params) -> dict[str, Layer]:
    layers = flatten_dict(params, is_leaf=lambda path, own: getattr(own.get("kernel"), "ndim", 0) == 2, sep="/")
    return {path: layer for path, layer in layers.items() if isinstance(layer, dict)}


def dense_of(layers: Mapping[str, Layer]) -> Dense:
    return lambda path, x: apply_layer(layers[path], x)


class Step:
    """One method of a module. Every array that it takes or returns has the rows as its first axis.

    It holds no weights, so one step serves every module of the same class and sizes.
    """

    def __init__(self, part: Part, method: str, dtype: Any, *example: Any) -> None:
        self._module, self._method, self._dtype = part.module, method, jnp.dtype(dtype)
        self._shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), part.params)
        self._products: list[str] = []
        # A layer that reads only the embedding of the last argument, a word, has one output for each word. So that
        # output is looked up in a table. This has the layer's path, and the embedding's.
        self._lookups: dict[str, tuple[str, ...]] = {}
        rows = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((_ROWS, *leaf.shape[1:]), leaf.dtype), example)
        weights = flatten_dict(self._shapes)
        traced, self.result = jax.make_jaxpr(self._survey, return_shape=True)(weights, *rows)
        read, leaves = _inputs_read(traced.jaxpr), jax.tree.leaves_with_path(weights)
        self._others = {path[0].key: leaf.ndim for (path, leaf), own in zip(leaves, read, strict=False) if own}
        self.is_row_wise = not _mixes_rows(traced.jaxpr)
        name = f"{type(part.module).__name__}.{method}"
        if not self.is_row_wise:
            _say_once(f"{name} mixes the rows of a batch, so it runs on the plain path, which is several times slower.")
        elif matrices := ["/".join(path) for path, axes in self._others.items() if axes > 1]:
            _say_once(
                f"{name} uses {', '.join(matrices)} other than as an nn.Dense that it applies once to each row. "
                "That part runs plainly, which is slower."
            )

    def __call__(self, others: Others, dense: Dense, *arguments: Any, looked_up: Arrays | None = None) -> Any:
        """`looked_up` has each row's entry from each of the step's `tables`."""

        def supply(path: str, module: Any, x: Array, run: Callable[[], Array]) -> Array:
            if looked_up and path in looked_up:
                return looked_up[path]
            return dense(path, x.astype(jnp.float32)) if path in self._products else run()

        unread = jax.tree.map(jnp.zeros_like, flatten_dict(self._shapes))  # Flax wants them all the same
        return self._apply(unread | others, arguments, supply)

    def weights(self, params: Params) -> Weights:
        layers, flat = dense_layers(params), flatten_dict(params)
        return Weights({path: layers[path] for path in self._products}, {path: flat[path] for path in self._others})

    def tables(self, params: Params) -> dict[str, tuple[Layer, Array]]:
        """For each layer whose output is looked up: that layer, and the embedding that it is to be applied to."""
        layers, flat = dense_layers(params), flatten_dict(params)
        return {path: (layers[path], flat[embedding]) for path, embedding in self._lookups.items()}

    def _apply(self, weights: Others, arguments: tuple[Any, ...], supply: Callable[..., Array]) -> Any:
        """Hands `supply` each layer's first call, but none from inside a loop or transform of the module's own."""
        outside, called = get_opaque_trace_state(), set()

        def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            module, run = context.module, functools.partial(call, *args, **kwargs)
            if type(module) not in (nn.Dense, nn.Embed) or context.method_name != "__call__" or not args:
                return run()
            if (path := "/".join(module.path)) in called or get_opaque_trace_state() != outside:
                return run()
            called.add(path)
            return supply(path, module, args[0], run)

        with nn.intercept_methods(intercept):
            return self._module.apply({"params": unflatten_dict(weights)}, *arguments, method=self._method)

    def _survey(self, weights: Others, *arguments: Any) -> Any:
        """Notes the layers that can be supplied, and stands in for them with what reads none of their weights."""
        embedded: list[tuple[Array, tuple[str, ...]]] = []

        def supply(path: str, module: Any, x: Array, run: Callable[[], Array]) -> Array:
            y, own = run(), module.variables.get("params", {})
            # A wrapper such as nn.WeightNorm gives a layer other weights than the stored ones.
            stored = all(isinstance(w, jax.Array) and w is weights.get((*module.path, n)) for n, w in own.items())
            if not stored or module.promote_dtype is not type(module).promote_dtype:
                return y
            if isinstance(module, nn.Embed):
                if x is arguments[-1] and module.dtype is None:
                    embedded.append((y, (*module.path, "embedding")))
                return y
            if x.shape[:-1] != (_ROWS,) or ("bias" in own) != module.use_bias or not self._is_usual(module):
                return y
            for vectors, embedding in embedded:
                if x is vectors:
                    self._lookups[path] = embedding
                    return jnp.zeros(y.shape)
            self._products.append(path)
            return jnp.broadcast_to(x.sum(-1, jnp.float32, keepdims=True), y.shape)

        return self._apply(weights, arguments, supply)

    def _is_usual(self, layer: nn.Dense) -> bool:
        """Whether its product is the one that a loop would supply."""
        custom = layer.dot_general not in (None, dense_product) or layer.dot_general_cls or layer.precision
        return not custom and jnp.dtype(layer.dtype or jnp.float32) == self._dtype


def _inputs_read(jaxpr: Jaxpr) -> list[bool]:
    """Whether the results depend on each input."""
    needed = {own for own in jaxpr.outvars if isinstance(own, Var)}
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed.update(own for own in equation.invars if isinstance(own, Var))
    return [own in needed for own in jaxpr.invars]


def _mixes_rows(jaxpr: Jaxpr) -> bool:
    """Whether an operation sums over the rows, picks some of them, or pairs them, as batch statistics do."""

    def row_axes(values: Any) -> set[int]:
        return {sum(size % _ROWS == 0 for size in own.aval.shape if size) for own in values}

    for equation in jaxpr.eqns:
        if inner := list(jaxprs_in_params(equation.params)):
            if any(map(_mixes_rows, inner)):
                return True
        elif any(row_axes(equation.invars)) and row_axes(equation.outvars) - {1}:
            return True
    return False


@functools.cache
def _say_once(message: str) -> None:
    _logger.warning(message)
