"""Edits of one program. Each is a single gather, and keeps the program within its limits."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core import random
from memejax.core.pytree import Struct, select, take
from memejax.core.random import between
from memejax.programs.grammar import CONSTANT, EMPTY
from memejax.programs.growth import random_constants
from memejax.programs.program import Program

EDITS = ("point", "wrap", "hoist", "graft")
# Most nodes are leaves, so crossover would seldom move more than one (Koza 1992).
_INNER_SHARE = 0.9


class Anatomy(Struct):
    """For each node, where its subtree ends and how far it is from its deepest leaf."""

    ends: Array
    heights: Array

    @classmethod
    def of(cls, program: Program) -> "Anatomy":
        grammar, last = program.grammar, program.grammar.max_nodes - 1
        arities = grammar.arity(jnp.asarray(program.symbols))

        def visit(step: Array, table: Array) -> Array:
            node = last - step
            end, height = node + 1, jnp.int32(0)
            for index in range(grammar.max_arity):
                # Each argument begins where the one before it ends.
                following, below = take(table, jnp.minimum(end, last))
                end, height = select(index < arities[node], (following, jnp.maximum(height, below + 1)), (end, height))
            return lax.dynamic_update_index_in_dim(table, lax.optimization_barrier(jnp.stack([end, height])), node, 0)

        return cls(*lax.fori_loop(jnp.int32(0), jnp.int32(last + 1), visit, jnp.zeros((last + 1, 2), jnp.int32)).T)

    def depth(self, node: Array) -> Array:
        """How many subtrees hold a node, other than its own."""
        return ((np.arange(len(self.ends)) < node) & (self.ends > node)).sum(dtype=jnp.int32)


def _places(program: Program) -> Array:
    return jnp.arange(program.symbols.shape[-1], dtype=jnp.int32)


def splice(program: Program, extra: Program, spans: list[tuple[Any, Any]]) -> Program:
    """Some `(start, stop)` spans joined, where the nodes of `extra` are numbered on from those of `program`."""
    places = _places(program)
    source, begun = places, 0
    for start, stop in spans:
        source, begun = jnp.where(places >= begun, places - begun + start, source), begun + stop - start
    live = places < begun
    both = [jnp.concatenate(pair) for pair in ((program.symbols, extra.symbols), (program.constants, extra.constants))]
    symbols, constants = take(both, jnp.where(live, source, 0))
    return Program(jnp.where(live, symbols, EMPTY), jnp.where(live, constants, 0), program.grammar)


def _one_of(key: Array, allowed: Array) -> Array:
    """A uniformly random place among the allowed ones."""
    return jnp.where(allowed, random.bits(key, allowed.shape) | 1, 0).argmax().astype(jnp.int32)


def _crossover_point(key: Array, program: Program, allowed: Array) -> Array:
    kind_key, place_key = random.split(key)
    allowed &= program.symbols != EMPTY
    inner = allowed & (program.symbols >= program.grammar.first_function)
    return _one_of(place_key, jnp.where(inner.any() & (random.uniform(kind_key) < _INNER_SHARE), inner, allowed))


def crossover(key: Array, program: Program, donor: Program) -> Program:
    """`program` with one subtree replaced by one of the donor's that fits there."""
    grammar, own, other = program.grammar, Anatomy.of(program), Anatomy.of(donor)
    cut_key, gift_key = random.split(key)
    cut = _crossover_point(cut_key, program, jnp.ones(grammar.max_nodes, bool))
    end, depth = take(own.ends, cut), own.depth(cut)
    room = grammar.max_nodes - program.size + end - cut
    fits = (other.ends - _places(donor) <= room) & (depth + other.heights <= grammar.max_depth)
    gift = _crossover_point(gift_key, donor, fits)
    given = grammar.max_nodes + gift, grammar.max_nodes + take(other.ends, gift)
    return splice(program, donor, [(0, cut), given, (end, program.size)])


def argument_of(anatomy: Anatomy, most: int, node: Array, index: Array) -> Array:
    """The place of a node's argument number `index`, which is under `most`."""
    place = node + 1
    for skipped in range(most - 1):
        place = jnp.where(skipped < index, take(anatomy.ends, place), place)
    return place


def hoisted(program: Program, anatomy: Anatomy, node: Any, inner: Array) -> Program:
    """The program with the subtree at `inner` in place of that at `node`."""
    return splice(
        program, program, [(0, node), (inner, take(anatomy.ends, inner)), (take(anatomy.ends, node), program.size)]
    )


def folded(program: Program, anatomy: Anatomy, node: Array, value: Array) -> Program:
    """The program with a constant in place of the subtree at `node`."""
    constant, base = Program(jnp.full(1, CONSTANT, jnp.int32), value[None], program.grammar), program.grammar.max_nodes
    return splice(program, constant, [(0, node), (base, base + 1), (take(anatomy.ends, node), program.size)])


def edit(key: Array, program: Program, anatomy: Anatomy, kind: Array) -> Program:
    """One random edit of a kind in `EDITS`; a point change where the edit would not fit.

    "point" puts another symbol of the same arity at a node. "wrap" makes a subtree one argument of a new function,
    whose others are leaves. "hoist" replaces a subtree by one inside it. "graft" replaces it by a leaf, a function
    of leaves, or a copy of another subtree.
    """
    grammar, size, most = program.grammar, program.size, program.grammar.max_arity
    draw_key, constant_key = random.split(key)
    shares = random.uniform(draw_key, (6 + most,))

    leaves, symbols = grammar.count_up_to(0), len(grammar.arities)
    node = between(shares[0], 0, size)
    (old, end, height), depth = take((program.symbols, anatomy.ends, anatomy.heights), node), anatomy.depth(node)
    function = between(shares[1], leaves, symbols)
    arity = grammar.arity(function)
    slot, choice = between(shares[2], 0, arity), shares[3]
    copied = between(shares[4], 0, size)
    inner = between(shares[4], node + 1, end)
    kept = jnp.where(kind == EDITS.index("hoist"), inner, copied)
    kept_end, kept_height = take((anatomy.ends, anatomy.heights), kept)

    # An edit is some new nodes, a span of old ones, and more new ones; with how deep that is.
    shapes: dict[str, Any] = {
        "wrap": (1 + slot, node, end, arity - 1 - slot, jnp.where(arity > 0, height + 1, 0)),
        "kept": (0, kept, kept_end, 0, kept_height),
        "new": (1 + arity, node, node, 0, jnp.minimum(arity, 1)),
        "leaf": (1, node, node, 0, 0),
        "point": (1, node + 1, end, 0, height),
    }
    wraps, grafts = (kind == EDITS.index("wrap")) & (arity > 0), kind == EDITS.index("graft")
    keeps = ((kind == EDITS.index("hoist")) & (height > 0)) | (grafts & (choice < 0.3) & (copied != node))
    prunes = grafts & ~keeps & (choice > 0.8) & (height > 0)
    shape = select(wraps, shapes["wrap"], select(keeps, shapes["kept"], select(prunes, shapes["leaf"], shapes["new"])))
    head, start, stop, tail, reach = shape
    fits = (size - end + node + head + stop - start + tail <= grammar.max_nodes) & (depth + reach <= grammar.max_depth)
    fits &= wraps | keeps | grafts
    head, start, stop, tail, _ = select(fits, shape, shapes["point"])

    # A point change skips the old symbol, unless that is a constant, which gets a new value.
    first = jnp.maximum(grammar.count_up_to(grammar.arity(old) - 1), grammar.first_drawn)
    last = grammar.count_up_to(grammar.arity(old))
    peer = between(shares[5], first, last - (old != CONSTANT))
    peer = jnp.clip(peer + ((old != CONSTANT) & (peer >= old)), first, last - 1)
    leaf = between(shares[5:], grammar.first_drawn, leaves)
    new = jnp.where(np.arange(most + 1) > 0, leaf, jnp.where(fits, jnp.where(prunes, leaf[0], function), peer))
    extra = Program(new, jnp.where(new == CONSTANT, random_constants(grammar, constant_key, new.shape), 0), grammar)
    base = grammar.max_nodes
    spans = [(0, node), (base, base + head), (start, stop), (base + head, base + head + tail), (end, size)]
    return splice(program, extra, spans)
