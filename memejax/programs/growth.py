"""Grow programs from the root, a node at a time, and all programs at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.program import Program


class _Growth(NamedTuple):
    """Programs that have been grown up to the node at `place`.

    Attributes:
        stack: The contexts of the subtrees that are still to grow, the next one first, [stack size, programs].
        owed: How many of those each program has.
        nodes: The symbols and contexts so far, [nodes, 2, programs].
    """

    place: Array
    stack: Array
    owed: Array
    nodes: Array


def grow(
    grammar: Grammar,
    roots: Array,
    choose: Callable[[Array, Array, Array], Array],
    descend: Callable[[Array, Array, int], Array],
    per_node: Array,
) -> tuple[Array, Array]:
    """The symbols, [programs, nodes], and each node's context: a whole number that its parent handed down.

    Args:
        roots: The context of each output's root, [outputs, programs].
        choose: From the contexts, how many of the first symbols still fit, and a row of `per_node`, the symbols.
        descend: From the contexts, their symbols and the index of an argument, that argument's context.
        per_node: Anything that `choose` needs, [nodes, programs].
    """
    num_programs = roots.shape[1]

    def is_unfinished(growth: _Growth) -> Array:
        return (growth.place < grammar.max_nodes) & growth.owed.any()

    def visit(growth: _Growth) -> _Growth:
        place, stack, owed, nodes = growth
        context = stack[0]
        fitting = grammar.count_up_to(grammar.max_nodes - place - owed)
        chosen = choose(context, fitting, lax.dynamic_index_in_dim(per_node, place, 0, keepdims=False))
        # The barrier keeps XLA from choosing again in each kernel that reads the choice.
        symbol = lax.optimization_barrier(jnp.where(owed > 0, chosen, EMPTY))
        arity = grammar.arity(symbol)

        # The node leaves the stack, and its arguments take its place.
        children = [descend(context, symbol, index)[None] for index in range(grammar.max_arity)]
        new_stack = jnp.roll(stack, -1, axis=0)
        for count in range(1, grammar.max_arity + 1):
            pushed = jnp.concatenate([*children[:count], stack[1:]])[: len(stack)]
            new_stack = jnp.where(arity[None] == count, pushed, new_stack)
        nodes = lax.dynamic_update_index_in_dim(nodes, jnp.stack([symbol, context]), place, 0)
        return _Growth(place=place + 1, stack=new_stack, owed=owed + arity - (owed > 0), nodes=nodes)

    start = _Growth(
        place=jnp.int32(0),
        stack=jnp.pad(roots, ((0, grammar.stack_size - grammar.outputs), (0, 0))),
        owed=jnp.full(num_programs, grammar.outputs, jnp.int32),
        nodes=jnp.broadcast_to(jnp.array([[EMPTY], [0]], jnp.int32), (grammar.max_nodes, 2, num_programs)),
    )
    nodes = lax.while_loop(is_unfinished, visit, start).nodes
    return nodes[:, 0].T, nodes[:, 1].T


def random_constants(grammar: Grammar, key: Array, shape: tuple[int, ...]) -> Array:
    low, high = grammar.constants or (0.0, 0.0)
    return low + (high - low) * random.uniform(key, shape)


def random_programs(grammar: Grammar, key: Array, count: int, deepest: int) -> Program:
    """Programs of many shapes: each draws a depth up to `deepest`, and how readily its branches end before that."""
    depth_key, share_key, symbol_key, constant_key = random.split(key, 4)
    depth = jnp.minimum(1 + random.integers(depth_key, (count,), deepest), deepest)
    leaf_share = 0.5 * random.uniform(share_key, (count,))
    leaves = grammar.count_up_to(0)

    def choose(levels: Array, fitting: Array, words: Array) -> Array:
        must_end = (levels <= 0) | (fitting <= leaves)
        ends_early = (random.to_unit(words) < leaf_share) & (levels < depth)
        ends = must_end | ends_early
        low = jnp.where(ends, grammar.first_drawn, leaves)
        high = jnp.where(ends, leaves, fitting)
        # One word serves two draws: the low bits, which `to_unit` has not used, are rotated to the top.
        return random.between(random.to_unit((words << 23) | (words >> 9)), low, high)

    words = random.bits(symbol_key, (grammar.max_nodes, count))
    symbols, _ = grow(grammar, jnp.tile(depth, (grammar.outputs, 1)), choose, lambda levels, *_: levels - 1, words)
    constants = jnp.where(symbols == CONSTANT, random_constants(grammar, constant_key, symbols.shape), 0)
    return Program(symbols, constants, grammar)
