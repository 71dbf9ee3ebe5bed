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

    def visit(carry: tuple[Array, Array], node: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (stack, owed), (left, own) = carry, node
        context = stack[0]
        symbol = jnp.where(owed > 0, choose(context, grammar.count_up_to(left - owed), own), EMPTY)
        # The barrier keeps XLA from choosing again in each kernel that reads the choice.
        symbol = lax.optimization_barrier(symbol)
        arity, children = grammar.arity(symbol), [descend(context, symbol, index)[None] for index in range(most)]
        after = jnp.roll(stack, -1, axis=0)
        for count in range(1, most + 1):
            after = jnp.where(
                arity[None] == count, jnp.concatenate([*children[:count], stack[1:]])[: len(stack)], after
            )
        return (after, owed + arity - (owed > 0)), (symbol, context)

    stack = jnp.pad(roots, ((0, grammar.stack_size - grammar.outputs), (0, 0)))
    left = jnp.arange(grammar.max_nodes, 0, -1, dtype=jnp.int32)
    symbols, contexts = lax.scan(visit, (stack, jnp.full(programs, grammar.outputs, jnp.int32)), (left, fuel))[1]
    return symbols.T, contexts.T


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
