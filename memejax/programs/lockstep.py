"""The interpreter for accelerators: step k applies the k-th function from the end of every program at once.

Where each argument comes from is worked out beforehand. So a step is a gather, every function, a select, and a write
to one slab of memory, with no scatter and no inner loop.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.pytree import take
from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.machine import Tape, apply_to_rows


class Wiring(NamedTuple):
    """[programs, nodes], and for `arguments` and `roots` the numbers of nodes.

    Attributes:
        steps: The step that computes each function node.
        arguments: [programs, nodes, max_arity]; and `roots` is [programs, outputs].
        due: The node of each step. A program that has ended repeats its first.
    """

    steps: Array
    arguments: Array
    roots: Array
    due: Array

    @classmethod
    def of(cls, grammar: Grammar, symbols: Array) -> "Wiring":
        arities, is_function = grammar.arity(symbols), symbols >= grammar.first_function
        nodes = np.arange(grammar.max_nodes, dtype=np.int32)
        # How many more subtrees are owed before each node than at the start. An argument starts where it first drops.
        owed = jnp.cumsum(arities - 1, axis=1) - (arities - 1)

        def first(holds: Array) -> Array:
            return holds.argmax(axis=-1).astype(jnp.int32)

        later = (nodes[None] > nodes[:, None])[None]
        arguments = [
            first(later & (owed[:, None] == (owed + arities - 1 - k)[..., None])) for k in range(grammar.max_arity)
        ]
        steps = lax.cumsum(is_function.astype(jnp.int32), axis=1, reverse=True) - 1
        roots = first(owed[:, None] == -np.arange(grammar.outputs)[None, :, None])
        due = first(is_function[:, None] & (steps[:, None] == nodes[None, :, None]))
        return cls(steps, jnp.stack(arguments, axis=-1), roots, due)


def _of_nodes(table: Any, nodes: Array) -> Any:
    """Entries of [programs, nodes, ...] at [programs, ...]."""
    return take(table, (jnp.arange(len(nodes), dtype=jnp.int32).reshape(-1, *[1] * (nodes.ndim - 1)), nodes))


class _Run:
    """`results` is [steps, programs, rows]."""

    def __init__(self, grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> None:
        self.grammar, self.inputs, self.wiring = grammar, inputs, Wiring.of(grammar, symbols)
        self.sources, self.programs = (symbols, constants, self.wiring.steps), jnp.arange(len(symbols), dtype=jnp.int32)
        self.length = (symbols >= grammar.first_function).sum(axis=1).max()
        fed = _of_nodes(self.sources, _of_nodes(self.wiring.arguments, self.wiring.due))
        self.orders = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), (_of_nodes(symbols, self.wiring.due), fed))

    def blank(self, *leading: int) -> Array:
        return lax.empty((*leading, len(self.programs), self.inputs.shape[-1]), self.inputs.dtype)

    def value(self, results: Array, symbol: Array, constant: Array, step: Array) -> Array:
        computed = symbol >= self.grammar.first_function
        # A leaf reads the first row, which stays in the cache.
        result = take(results, (step * computed, self.programs * computed))
        leaf = take(self.inputs, (self.programs % len(self.inputs), jnp.clip(symbol - 1, 0, self.inputs.shape[1] - 1)))
        return jnp.where(computed[:, None], result, jnp.where((symbol == CONSTANT)[:, None], constant[:, None], leaf))

    def step(self, results: Array, step: Array, work: Any) -> Any:
        """`work(function, operands)` for each function, selected by what is due in each program."""
        symbol, fed = jax.tree.map(lambda leaf: leaf[step], self.orders)
        operands = [self.value(results, *take(fed, k)) for k in range(self.grammar.max_arity)]
        chosen = None
        for own, primitive in enumerate(self.grammar.functions, self.grammar.first_function):

            def function(*each: Array, primitive: Any = primitive) -> Array:
                return jax.vmap(lambda *rows: apply_to_rows(primitive, *rows))(each[0], *each[: primitive.arity])

            new, is_due = work(function, operands), (symbol == own)[:, None]
            chosen = new if chosen is None else jax.tree.map(lambda a, b, due=is_due: jnp.where(due, a, b), new, chosen)
        # The barrier keeps the reads out of the write, which can then be in place.
        return lax.optimization_barrier(chosen)


def outputs(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Array:
    run = _Run(grammar, symbols, constants, inputs)

    def advance(step: Array, results: Array) -> Array:
        new = run.step(results, step, lambda function, operands: function(*operands))
        return lax.dynamic_update_index_in_dim(results, new, step, 0)

    results = lax.fori_loop(0, run.length, advance, run.blank(grammar.max_nodes))
    return jnp.stack([run.value(results, *_of_nodes(run.sources, root)) for root in run.wiring.roots.T], axis=1)


def tape(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Tape:
    run, nodes = _Run(grammar, symbols, constants, inputs), np.arange(grammar.max_nodes, dtype=np.int32)

    def with_slopes(function: Any, operands: list[Array]) -> tuple[Array, tuple[Array, ...]]:
        result, pull_back = jax.vjp(function, *operands)
        return result, pull_back(jnp.ones_like(result))

    def advance(step: Array, carry: Any) -> Any:
        result, slopes = run.step(carry[0], step, with_slopes)
        return tuple(
            lax.dynamic_update_index_in_dim(*pair, step, 0)
            for pair in zip(carry, (result, jnp.stack(slopes)), strict=True)
        )

    blank = run.blank(grammar.max_nodes), run.blank(grammar.max_nodes, grammar.max_arity)
    local = lax.fori_loop(0, run.length, advance, blank)[1]
    takes = np.arange(grammar.max_arity)[None, None] < grammar.arity(symbols)[..., None]
    feeds = jnp.where(takes, run.wiring.arguments, -1).reshape(len(symbols), 1, -1) == nodes[None, :, None]
    parents, places = jnp.divmod(feeds.argmax(axis=-1).astype(jnp.int32), grammar.max_arity)
    parents = jnp.where(feeds.any(axis=-1), parents, nodes[None])
    links = jnp.stack([parents, places, jnp.maximum(_of_nodes(run.wiring.steps, parents), 0)], axis=-1)

    def link(node: Array, slopes: Array) -> Array:
        parent, place, step = links[:, node].T
        slope = take(slopes, (parent, run.programs)) * take(local, (step, place, run.programs))
        slope = jnp.where((parent == node)[:, None], 1, jnp.where(jnp.isfinite(slope), slope, 0))
        return lax.dynamic_update_index_in_dim(slopes, lax.optimization_barrier(slope), node, 0)

    slopes = lax.fori_loop(0, (symbols != EMPTY).sum(axis=1).max(), link, jnp.ones_like(blank[0]))
    return Tape(parents, slopes.swapaxes(0, 1))
