"""The interpreter for accelerators: step k applies the k-th function from the end of every program at once.

Where each argument comes from is worked out beforehand. So a step is a gather, every function, a select, and a write
to one slab of memory, with no scatter and no inner loop.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from memejax.core.pytree import take
from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.machine import Tape, apply_to_rows
from memejax.programs.primitives import Primitive


class Wiring(NamedTuple):
    """Which node of each program reads which, and at what step.

    Attributes:
        steps: The step that computes each function node, [programs, nodes].
        arguments: The nodes that are each node's arguments, [programs, nodes, max_arity].
        roots: The node of each output, [programs, outputs].
        due: The node of each step, [programs, nodes]. A program that has ended repeats its first.
    """

    steps: Array
    arguments: Array
    roots: Array
    due: Array

    @classmethod
    def of(cls, grammar: Grammar, symbols: Array) -> "Wiring":
        arities = grammar.arity(symbols)
        is_function = symbols >= grammar.first_function
        nodes = np.arange(grammar.max_nodes, dtype=np.int32)
        # How many more subtrees are owed before each node than at the start. An argument starts where it first drops.
        owed = jnp.cumsum(arities - 1, axis=1) - (arities - 1)

        def first(holds: ArrayLike) -> Array:
            return jnp.argmax(holds, axis=-1).astype(jnp.int32)

        later = (nodes[None] > nodes[:, None])[None]
        arguments = [
            first(later & (owed[:, None] == (owed + arities - 1 - k)[..., None])) for k in range(grammar.max_arity)
        ]
        steps = lax.cumsum(is_function.astype(jnp.int32), axis=1, reverse=True) - 1
        roots = first(owed[:, None] == -np.arange(grammar.outputs)[None, :, None])
        due = first(is_function[:, None] & (steps[:, None] == nodes[None, :, None]))
        return cls(steps=steps, arguments=jnp.stack(arguments, axis=-1), roots=roots, due=due)


def _of_nodes[Table](table: Table, nodes: Array) -> Table:
    """Entries of [programs, nodes, ...] at [programs, ...]."""
    programs = jnp.arange(len(nodes), dtype=jnp.int32).reshape(-1, *[1] * (nodes.ndim - 1))
    return take(table, (programs, nodes))


class _Run:
    """What all steps share. The `results` that its methods take are [steps, programs, rows]."""

    def __init__(self, grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> None:
        self.grammar = grammar
        self.inputs = inputs
        self.wiring = Wiring.of(grammar, symbols)
        self.sources = (symbols, constants, self.wiring.steps)
        self.programs = jnp.arange(len(symbols), dtype=jnp.int32)
        self.length = (symbols >= grammar.first_function).sum(axis=1).max()
        # For each step, the symbol that is due and the sources of its arguments, with the programs last.
        due_symbols = _of_nodes(symbols, self.wiring.due)
        due_sources = _of_nodes(self.sources, _of_nodes(self.wiring.arguments, self.wiring.due))
        self.instructions = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), (due_symbols, due_sources))

    def blank(self, *leading: int) -> Array:
        return lax.empty((*leading, len(self.programs), self.inputs.shape[-1]), self.inputs.dtype)

    def value(self, results: Array, symbol: Array, constant: Array, step: Array) -> Array:
        """The rows of one node in each program: an earlier result, a constant or an input."""
        computed = symbol >= self.grammar.first_function
        # A leaf reads the first row, which stays in the cache.
        result = take(results, (step * computed, self.programs * computed))
        leaf = take(self.inputs, (self.programs % len(self.inputs), jnp.clip(symbol - 1, 0, self.inputs.shape[1] - 1)))
        return jnp.where(computed[:, None], result, jnp.where((symbol == CONSTANT)[:, None], constant[:, None], leaf))

    def step[Result](
        self, results: Array, step: Array, work: Callable[[Callable[..., Array], list[Array]], Result]
    ) -> Result:
        """`work(function, operands)` for each function, selected by what is due in each program."""
        symbol, sources = jax.tree.map(lambda leaf: leaf[step], self.instructions)
        operands = [self.value(results, *take(sources, k)) for k in range(self.grammar.max_arity)]
        chosen = None
        for own, primitive in enumerate(self.grammar.functions, self.grammar.first_function):
            new = work(functools.partial(_apply_to_programs, primitive), operands)
            is_due = (symbol == own)[:, None]
            chosen = new if chosen is None else jax.tree.map(functools.partial(jnp.where, is_due), new, chosen)
        # The barrier keeps the reads out of the write, which can then be in place.
        return lax.optimization_barrier(chosen)


def _apply_to_programs(primitive: Primitive, *operands: Array) -> Array:
    """The primitive on as many of the operands as it takes. Each is [programs, rows]."""
    return jax.vmap(functools.partial(apply_to_rows, primitive))(operands[0], *operands[: primitive.arity])


def outputs(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Array:
    run = _Run(grammar, symbols, constants, inputs)

    def advance(step: Array, results: Array) -> Array:
        new = run.step(results, step, lambda function, operands: function(*operands))
        return lax.dynamic_update_index_in_dim(results, new, step, 0)

    results = lax.fori_loop(0, run.length, advance, run.blank(grammar.max_nodes))
    return jnp.stack([run.value(results, *_of_nodes(run.sources, root)) for root in run.wiring.roots.T], axis=1)


def tape(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Tape:
    run = _Run(grammar, symbols, constants, inputs)
    nodes = np.arange(grammar.max_nodes, dtype=np.int32)

    def with_slopes(function: Callable[..., Array], operands: list[Array]) -> tuple[Array, tuple[Array, ...]]:
        result, pull_back = jax.vjp(function, *operands)
        return result, pull_back(jnp.ones_like(result))

    def advance(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        results, local_slopes = carry
        result, slopes = run.step(results, step, with_slopes)
        stacked = jnp.stack(slopes)
        results = lax.dynamic_update_index_in_dim(results, result, step, 0)
        local_slopes = lax.dynamic_update_index_in_dim(local_slopes, stacked, step, 0)
        return results, local_slopes

    # First each function's derivatives in its arguments, then each node's parent, and last the chain rule.
    blank_results = run.blank(grammar.max_nodes)
    blank_slopes = run.blank(grammar.max_nodes, grammar.max_arity)
    _, local_slopes = lax.fori_loop(0, run.length, advance, (blank_results, blank_slopes))
    takes = np.arange(grammar.max_arity)[None, None] < grammar.arity(symbols)[..., None]
    feeds = jnp.where(takes, run.wiring.arguments, -1).reshape(len(symbols), 1, -1) == nodes[None, :, None]
    parents, places = jnp.divmod(feeds.argmax(axis=-1).astype(jnp.int32), grammar.max_arity)
    parents = jnp.where(feeds.any(axis=-1), parents, nodes[None])
    links = jnp.stack([parents, places, jnp.maximum(_of_nodes(run.wiring.steps, parents), 0)], axis=-1)

    def link(node: Array, slopes: Array) -> Array:
        parent, place, step = links[:, node].T
        slope = take(slopes, (parent, run.programs)) * take(local_slopes, (step, place, run.programs))
        slope = jnp.where((parent == node)[:, None], 1, jnp.where(jnp.isfinite(slope), slope, 0))
        return lax.dynamic_update_index_in_dim(slopes, lax.optimization_barrier(slope), node, 0)

    slopes = lax.fori_loop(0, (symbols != EMPTY).sum(axis=1).max(), link, jnp.ones_like(blank_results))
    return Tape(parents, slopes.swapaxes(0, 1))
