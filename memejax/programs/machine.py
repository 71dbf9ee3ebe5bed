"""A stack machine for CPUs that runs a program from its last node to its first, on whole rows of data.

The stack holds the numbers of nodes, so a leaf costs no copy. Every row is in one array: the inputs, then a register
for each level of the stack. A step applies one function, and pushes leaves until it meets the next.
"""

__lazy_modules__ = ["jax.experimental.scheduling_groups"]

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.typing import DTypeLike

from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.primitives import Primitive

# Earlier versions compile only tiny loops as one function, and abort on a call inside one.
_NESTS_CALLS = jax.__version_info__ >= (0, 12)


def _at(array: Array, index: int | Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, 0, keepdims=False, allow_negative_indices=False)


def _put(array: Array, index: int | Array, entry: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, entry, index, 0, allow_negative_indices=False)


class Position(NamedTuple):
    """The function node that is due, or -1 at the end; and the nodes on the stack, whose top is at `level - 1`."""

    node: Array
    level: Array
    stack: Array


class Tape(NamedTuple):
    """For each node, its parent and a derivative in the node's value: the parent's, or once chained the root's."""

    parents: Array
    slopes: Array


def blank_rows(grammar: Grammar, width: int, dtype: DTypeLike) -> Array:
    return jnp.zeros((len(grammar.variables) + grammar.stack_size + 1, width), dtype)


def load(rows: Array, inputs: Array) -> Array:
    return lax.dynamic_update_slice(rows, inputs, (0, 0))


class Machine(NamedTuple):
    """Runs one of the programs in `symbols` and `constants`, both [programs, nodes].

    Attributes:
        small: For each symbol, whether its values are known to be small enough for the quick sine.
    """

    grammar: Grammar
    symbols: Array
    constants: Array
    program: int | Array
    small: Array | None = None

    def _entry(self, table: Array, node: int | Array) -> Array:
        index = (jnp.int32(self.program), jnp.int32(node))
        return lax.dynamic_slice(table, index, (1, 1), allow_negative_indices=False).reshape(())

    def _one_task(self, function: Callable[..., Position], *arguments: Position) -> Position:
        """On a CPU, XLA compiles a loop as one function only if its body has at most eight tasks."""
        call = xla_metadata_call(function, inlineable="false") if _NESTS_CALLS else function
        return call(*arguments)

    def _push(self, at: Position) -> Position:
        return Position(at.node - 1, at.level + 1, _put(at.stack, at.level, at.node))

    def _seek(self, at: Position) -> Position:
        """Push leaves until a function is due, or the program has ended."""

        def is_leaf(at: Position) -> Array:
            return (at.node >= 0) & (self._entry(self.symbols, at.node) < self.grammar.first_function)

        return lax.while_loop(is_leaf, self._push, at)

    def start(self) -> Position:
        def begin() -> Position:
            size = (_at(self.symbols, self.program) != EMPTY).sum(dtype=jnp.int32)
            return self._seek(Position(size - 1, jnp.int32(0), jnp.zeros(self.grammar.stack_size + 1, jnp.int32)))

        return self._one_task(begin)

    def _value(self, rows: Array, stack: Array, level: int | Array) -> Array:
        """The row of the node at a level of the stack: a constant, an input or that level's register."""
        node = _at(stack, level)
        symbol = self._entry(self.symbols, node)
        row = jnp.where(symbol < self.grammar.first_function, symbol - 1, len(self.grammar.variables) + level)
        return jnp.where(symbol == CONSTANT, self._entry(self.constants, node), _at(rows, row))

    def outputs(self, rows: Array, end: Position) -> Array:
        return jnp.stack([self._value(rows, end.stack, level) for level in reversed(range(self.grammar.outputs))])

    def _dispatch[Result](self, rows: Array, at: Position, work: Callable[..., Result]) -> Result:
        """`work(primitive, rows, *operands)` for the node that is due, behind a real branch."""

        def branch(primitive: Primitive) -> Result:
            operands = (self._value(rows, at.stack, at.level - 1 - index) for index in range(primitive.arity))
            return work(primitive, rows[0], *operands)

        choice = self._entry(self.symbols, at.node) - self.grammar.first_function
        return lax.switch(choice, [functools.partial(branch, each) for each in self.grammar.functions])

    def _finish(self, rows: Array, at: Position, result: Array) -> tuple[Array, Position]:
        """Replace the arguments on the stack by the result, and go on to the next function."""
        level = at.level - self.grammar.arity(self._entry(self.symbols, at.node))
        # The row is written outside the branches. Inside them, XLA would copy the whole array.
        rows = _put(rows, len(self.grammar.variables) + level, result)
        return rows, self._one_task(lambda at: self._seek(self._push(at)), at._replace(level=level))

    def step(self, rows: Array, at: Position) -> tuple[Array, Position]:
        def apply(primitive: Primitive, like: Array, *operands: Array) -> Array:
            if primitive.quick is not None and like.dtype == np.float32:
                # A function's first argument is the next node.
                argument = self._entry(self.symbols, at.node + 1)
                is_small = False if self.small is None else _at(self.small, argument)
                return primitive.quick(lambda: self._value(rows, at.stack, at.level - 1), is_small)
            return apply_to_rows(primitive, like, *operands)

        return self._finish(rows, at, self._dispatch(rows, at, apply))

    def blank_tape(self, rows: Array) -> Tape:
        """Each node is its own parent, as the roots will stay. One more place takes what is not wanted."""
        places = self.grammar.max_nodes + 1
        return Tape(jnp.arange(places, dtype=jnp.int32), jnp.ones((places, rows.shape[1]), rows.dtype))

    def taped_step(self, rows: Array, at: Position, tape: Tape) -> tuple[Array, Position, Tape]:
        """A step that notes the function's derivative in each argument."""

        def with_slopes(primitive: Primitive, like: Array, *operands: Array) -> tuple[Array, ...]:
            result, pull_back = jax.vjp(functools.partial(apply_to_rows, primitive, like), *operands)
            # Every branch must return as many rows. Those beyond the function's arity are not used.
            padding = [result] * (self.grammar.max_arity - primitive.arity)
            return result, *pull_back(jnp.ones_like(result)), *padding

        result, *slopes = self._dispatch(rows, at, with_slopes)
        arity = self.grammar.arity(self._entry(self.symbols, at.node))
        for index, slope in enumerate(slopes):
            argument = jnp.where(index < arity, _at(at.stack, at.level - 1 - index), self.grammar.max_nodes)
            tape = Tape(_put(tape.parents, argument, at.node), _put(tape.slopes, argument, slope))
        return *self._finish(rows, at, result), tape


def apply_to_rows(primitive: Primitive, like: Array, *operands: Array) -> Array:
    """The primitive on each column. `like` gives the length and the dtype, since there may be no operands."""

    def one(*numbers: Array) -> Array:
        return jnp.asarray(primitive.function(*numbers), like.dtype)

    return jax.vmap(one, axis_size=len(like))(*operands)


def chain(tape: Tape, size: int | Array) -> Tape:
    """The chain rule, from the roots down. A derivative that is not finite counts as 0."""

    def link(node: Array, slopes: Array) -> Array:
        # The barrier keeps the reads out of the write, which can then be in place.
        slope = lax.optimization_barrier(_at(slopes, _at(tape.parents, node)) * _at(slopes, node))
        return _put(slopes, node, jnp.where(jnp.isfinite(slope), slope, 0))

    return Tape(tape.parents[:-1], lax.fori_loop(jnp.int32(0), jnp.int32(size), link, tape.slopes)[:-1])
