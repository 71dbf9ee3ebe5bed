"""Edits of one program. Each is a single gather, and keeps the program within its limits."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core import random
from memejax.core.pytree import Struct, select, take
from memejax.core.random import between
from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.growth import random_constants
from memejax.programs.program import Program

EDITS = ("point", "wrap", "hoist", "graft")
# Most nodes are leaves, so crossover would seldom move more than one (Koza 1992).
_INNER_SHARE = 0.9
# A graft draws a uniform number. Below the first of these it copies a subtree, and above the second it puts a leaf.
_COPY_BELOW = 0.3
_LEAF_ABOVE = 0.8

type Index = int | Array


class Anatomy(Struct):
    """For each node, where its subtree ends and how far it is from its deepest leaf."""

    ends: Array
    heights: Array

    @classmethod
    def of(cls, program: Program) -> "Anatomy":
        grammar = program.grammar
        last = program.grammar.max_nodes - 1
        arities = grammar.arity(jnp.asarray(program.symbols))

        def visit(step: Array, table: Array) -> Array:
            node = last - step
            end = node + 1
            height = jnp.int32(0)
            for index in range(grammar.max_arity):
                # Each argument begins where the one before it ends.
                following, below = take(table, jnp.minimum(end, last))
                is_argument = index < arities[node]
                extended = (following, jnp.maximum(height, below + 1))
                end, height = select(is_argument, extended, (end, height))
            return lax.dynamic_update_index_in_dim(table, lax.optimization_barrier(jnp.stack([end, height])), node, 0)

        blank = jnp.zeros((last + 1, 2), jnp.int32)
        ends, heights = lax.fori_loop(jnp.int32(0), jnp.int32(last + 1), visit, blank).T
        return cls(ends, heights)

    def depth(self, node: Array) -> Array:
        """How many subtrees hold a node, other than its own."""
        return ((np.arange(len(self.ends)) < node) & (self.ends > node)).sum(dtype=jnp.int32)


def _places(program: Program) -> Array:
    return jnp.arange(program.symbols.shape[-1], dtype=jnp.int32)


def splice(program: Program, extra: Program, spans: Sequence[tuple[Index, Index]]) -> Program:
    """Some `(start, stop)` spans joined, where the nodes of `extra` are numbered on from those of `program`."""
    places = _places(program)
    source = places
    length: Index = 0
    for start, stop in spans:
        source = jnp.where(places >= length, places - length + start, source)
        length = length + stop - start
    live = places < length
    all_symbols = jnp.concatenate([program.symbols, extra.symbols])
    all_constants = jnp.concatenate([program.constants, extra.constants])
    symbols, constants = take((all_symbols, all_constants), jnp.where(live, source, 0))
    return Program(jnp.where(live, symbols, EMPTY), jnp.where(live, constants, 0), program.grammar)


def _one_of(key: Array, allowed: Array) -> Array:
    """A uniformly random place among the allowed ones."""
    return jnp.where(allowed, random.bits(key, allowed.shape) | 1, 0).argmax().astype(jnp.int32)


def _crossover_point(key: Array, program: Program, allowed: Array) -> Array:
    kind_key, place_key = random.split(key)
    allowed &= program.symbols != EMPTY
    inner = allowed & (program.symbols >= program.grammar.first_function)
    takes_inner = inner.any() & (random.uniform(kind_key) < _INNER_SHARE)
    return _one_of(place_key, jnp.where(takes_inner, inner, allowed))


def crossover(key: Array, program: Program, donor: Program) -> Program:
    """`program` with one subtree replaced by one of the donor's that fits there."""
    grammar = program.grammar
    own = Anatomy.of(program)
    other = Anatomy.of(donor)
    cut_key, donor_key = random.split(key)
    cut = _crossover_point(cut_key, program, jnp.ones(grammar.max_nodes, bool))
    end = take(own.ends, cut)
    depth = own.depth(cut)
    room = grammar.max_nodes - program.size + end - cut
    fits = (other.ends - _places(donor) <= room) & (depth + other.heights <= grammar.max_depth)
    root = _crossover_point(donor_key, donor, fits)
    donated = (grammar.max_nodes + root, grammar.max_nodes + take(other.ends, root))
    return splice(program, donor, [(0, cut), donated, (end, program.size)])


def argument_of(anatomy: Anatomy, most: int, node: Array, index: Array) -> Array:
    """The place of a node's argument number `index`, which is under `most`."""
    place = node + 1
    for skipped in range(most - 1):
        place = jnp.where(skipped < index, take(anatomy.ends, place), place)
    return place


def hoisted(program: Program, anatomy: Anatomy, node: Index, inner: Array) -> Program:
    """The program with the subtree at `inner` in place of that at `node`."""
    subtree = (inner, take(anatomy.ends, inner))
    rest = (take(anatomy.ends, node), program.size)
    return splice(program, program, [(0, node), subtree, rest])


def folded(program: Program, anatomy: Anatomy, node: Array, value: Array) -> Program:
    """The program with a constant in place of the subtree at `node`."""
    constant = Program(jnp.full(1, CONSTANT, jnp.int32), value[None], program.grammar)
    base = program.grammar.max_nodes
    return splice(program, constant, [(0, node), (base, base + 1), (take(anatomy.ends, node), program.size)])


class _Replacement(NamedTuple):
    """What takes a subtree's place: `head` new nodes, the old ones from `start` to `stop`, and `tail` new ones."""

    head: Index
    start: Index
    stop: Index
    tail: Index
    height: Index


def edit(key: Array, program: Program, anatomy: Anatomy, kind: Array) -> Program:
    """One random edit of a kind in `EDITS`; a point change where the edit would not fit.

    "point" puts another symbol of the same arity at a node. "wrap" makes a subtree one argument of a new function,
    whose others are leaves. "hoist" replaces a subtree by one inside it. "graft" replaces it by a leaf, a function
    of leaves, or a copy of another subtree.
    """
    grammar = program.grammar
    size = program.size
    draw_key, constant_key = random.split(key)
    shares = random.uniform(draw_key, (6 + grammar.max_arity,))

    # Everything that any kind of edit needs is drawn, since the kind is traced.
    num_leaves = grammar.count_up_to(0)
    node = between(shares[0], 0, size)
    old, end, height = take((program.symbols, anatomy.ends, anatomy.heights), node)
    function = between(shares[1], num_leaves, len(grammar.arities))
    arity = grammar.arity(function)
    slot = between(shares[2], 0, arity)
    graft_draw = shares[3]
    copied = between(shares[4], 0, size)
    inner = between(shares[4], node + 1, end)
    kept = jnp.where(kind == EDITS.index("hoist"), inner, copied)
    kept_end, kept_height = take((anatomy.ends, anatomy.heights), kept)

    wrapped_height = jnp.where(arity > 0, height + 1, 0)
    wrapped = _Replacement(head=1 + slot, start=node, stop=end, tail=arity - 1 - slot, height=wrapped_height)
    old_subtree = _Replacement(head=0, start=kept, stop=kept_end, tail=0, height=kept_height)
    new_function = _Replacement(head=1 + arity, start=node, stop=node, tail=0, height=jnp.minimum(arity, 1))
    new_leaf = _Replacement(head=1, start=node, stop=node, tail=0, height=0)
    point_change = _Replacement(head=1, start=node + 1, stop=end, tail=0, height=height)

    wraps = (kind == EDITS.index("wrap")) & (arity > 0)
    hoists = (kind == EDITS.index("hoist")) & (height > 0)
    grafts = kind == EDITS.index("graft")
    keeps = hoists | (grafts & (graft_draw < _COPY_BELOW) & (copied != node))
    prunes = grafts & ~keeps & (graft_draw > _LEAF_ABOVE) & (height > 0)
    wanted = select(prunes, new_leaf, new_function)
    wanted = select(keeps, old_subtree, wanted)
    wanted = select(wraps, wrapped, wanted)

    new_size = size - end + node + wanted.head + wanted.stop - wanted.start + wanted.tail
    fits = (new_size <= grammar.max_nodes) & (anatomy.depth(node) + wanted.height <= grammar.max_depth)
    fits &= wraps | keeps | grafts
    head, start, stop, tail, _ = select(fits, wanted, point_change)

    # The new nodes are a root and then leaves.
    leaves = between(shares[5:], grammar.first_drawn, num_leaves)
    root = jnp.where(fits, jnp.where(prunes, leaves[0], function), _same_arity(grammar, old, shares[5]))
    symbols = jnp.where(np.arange(grammar.max_arity + 1) > 0, leaves, root)
    constants = jnp.where(symbols == CONSTANT, random_constants(grammar, constant_key, symbols.shape), 0)
    extra = Program(symbols, constants, grammar)
    base = grammar.max_nodes
    spans: list[tuple[Index, Index]] = [
        (0, node),
        (base, base + head),
        (start, stop),
        (base + head, base + head + tail),
        (end, size),
    ]
    return splice(program, extra, spans)


def _same_arity(grammar: Grammar, old: Array, share: Array) -> Array:
    """Another symbol with the arity of `old`. A constant may stay one, since it then gets a new value."""
    first = jnp.maximum(grammar.count_up_to(grammar.arity(old) - 1), grammar.first_drawn)
    stop = grammar.count_up_to(grammar.arity(old))
    symbol = between(share, first, stop - (old != CONSTANT))
    skips_old = (old != CONSTANT) & (symbol >= old)
    return jnp.clip(symbol + skips_old, first, stop - 1)
