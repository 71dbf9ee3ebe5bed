"""Grow programs from the root, a node at a time, and all programs at once."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.program import Program


def grow(
    grammar: Grammar,
    roots: Array,
    choose: Callable[[Array, Array, Array], Array],
    descend: Callable[[Array, Array, int], Array],
    fuel: Array,
) -> tuple[Array, Array]:
    """The symbols, [programs, nodes], and each node's context: a whole number that its parent handed down.

    Args:
        roots: The context of each output's root, [outputs, programs].
        choose: From the contexts, how many of the first symbols still fit, and a row of `fuel`, the symbols.
        descend: From the contexts, their symbols and the index of an argument, that argument's context.
        fuel: Anything that `choose` needs, [nodes, programs].
    """
    programs, most = roots.shape[1], grammar.max_arity

    def visit(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        place, stack, owed, nodes = carry
        context, fitting = stack[0], grammar.count_up_to(grammar.max_nodes - place - owed)
        symbol = jnp.where(owed > 0, choose(context, fitting, lax.dynamic_index_in_dim(fuel, place, 0, False)), EMPTY)
        # The barrier keeps XLA from choosing again in each kernel that reads the choice.
        symbol = lax.optimization_barrier(symbol)
        arity, children = grammar.arity(symbol), [descend(context, symbol, index)[None] for index in range(most)]
        after = jnp.roll(stack, -1, axis=0)
        for count in range(1, most + 1):
            pushed = jnp.concatenate([*children[:count], stack[1:]])[: len(stack)]
            after = jnp.where(arity[None] == count, pushed, after)
        nodes = lax.dynamic_update_index_in_dim(nodes, jnp.stack([symbol, context]), place, 0)
        return place + 1, after, owed + arity - (owed > 0), nodes

    stack = jnp.pad(roots, ((0, grammar.stack_size - grammar.outputs), (0, 0)))
    blank = jnp.broadcast_to(jnp.array([[EMPTY], [0]], jnp.int32), (grammar.max_nodes, 2, programs))
    start: tuple[Array, ...] = jnp.int32(0), stack, jnp.full(programs, grammar.outputs, jnp.int32), blank
    nodes = lax.while_loop(lambda carry: (carry[0] < grammar.max_nodes) & carry[2].any(), visit, start)[-1]
    return nodes[:, 0].T, nodes[:, 1].T


def random_constants(grammar: Grammar, key: Array, shape: tuple[int, ...]) -> Array:
    low, high = grammar.constants or (0.0, 0.0)
    return low + (high - low) * random.uniform(key, shape)


def random_programs(grammar: Grammar, key: Array, count: int, deepest: int) -> Program:
    """Programs of many shapes: each draws a depth up to `deepest`, and how readily its branches end before that."""
    depth_key, share_key, symbol_key, constant_key = random.split(key, 4)
    depth = jnp.minimum(1 + random.integers(depth_key, (count,), deepest), deepest)
    leaf_share, leaves = 0.5 * random.uniform(share_key, (count,)), grammar.count_up_to(0)

    def choose(levels: Array, fitting: Array, words: Array) -> Array:
        ends = (levels <= 0) | (fitting <= leaves) | ((random.to_unit(words) < leaf_share) & (levels < depth))
        low, high = jnp.where(ends, grammar.first_drawn, leaves), jnp.where(ends, leaves, fitting)
        # The low bits, which `to_unit` leaves, go to the top.
        return random.between(random.to_unit((words << 23) | (words >> 9)), low, high)

    words = random.bits(symbol_key, (grammar.max_nodes, count))
    symbols, _ = grow(grammar, jnp.tile(depth, (grammar.outputs, 1)), choose, lambda levels, *_: levels - 1, words)
    constants = jnp.where(symbols == CONSTANT, random_constants(grammar, constant_key, symbols.shape), 0)
    return Program(symbols, constants, grammar)
