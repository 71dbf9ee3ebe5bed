"""How the machine is run: one instruction after another on a CPU, and all programs in lockstep elsewhere.

Each schedule takes `symbols` and `constants`, [programs, nodes], and `inputs`, [1 or programs, variables, rows].
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.programs import lockstep
from memejax.programs.elementary import LARGEST_ANGLE
from memejax.programs.grammar import EMPTY, Grammar
from memejax.programs.machine import Machine, Position, Tape, blank_rows, chain, load

# Rows of this many bytes stay in cache, and are long enough to hide the branches between them.
_TILE_BYTES = 12288
# A tile's width is a multiple of this, which suits vector instructions.
_TILE_MULTIPLE = 32
# Functions whose values are always small enough for the quick sine.
_BOUNDED = ("sin", "cos", "log", "rlog", "tanh", "atan")


def _run_to_end(step: Callable[..., tuple], *start: Array | Position | Tape) -> tuple:
    """Repeat `step(rows, position, ...)` until no function is due."""
    return lax.while_loop(lambda carry: carry[1].node >= 0, lambda carry: step(*carry), start)


def _serial_outputs(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Array:
    programs = len(symbols)
    owners, variables, columns = inputs.shape
    tiles = math.ceil(columns * inputs.dtype.itemsize / _TILE_BYTES)
    width = min(columns, math.ceil(columns / (_TILE_MULTIPLE * tiles)) * _TILE_MULTIPLE)
    zero = jnp.int32(0)

    bounded = [each.is_built_in and each.name in _BOUNDED for each in grammar.functions]
    leaves = jnp.append(jnp.abs(constants).max(), jnp.abs(inputs).max(axis=(0, 2)))
    small = jnp.append(leaves <= LARGEST_ANGLE, jnp.array(bounded))

    def sweep(tile: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # The last tile overlaps the one before it, so that nothing is padded.
        column = jnp.minimum(tile * width, columns - width)

        def loaded(rows: Array, owner: Array) -> Array:
            return load(rows, lax.dynamic_slice(inputs, (owner, zero, column), (1, variables, width))[0])

        def run(program: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, outputs = carry
            machine = Machine(grammar, symbols=symbols, constants=constants, program=program, small=small)
            if owners > 1:
                rows = loaded(rows, program)
            rows, end = _run_to_end(machine.step, rows, machine.start())
            return rows, lax.dynamic_update_slice(outputs, machine.outputs(rows, end)[None], (program, zero, column))

        return lax.fori_loop(zero, jnp.int32(programs), run, (loaded(carry[0], zero), carry[1]))

    blank = blank_rows(grammar, width, inputs.dtype), jnp.zeros((programs, grammar.outputs, columns), inputs.dtype)
    return lax.fori_loop(zero, jnp.int32(tiles), sweep, blank)[1]


def run_taped(
    grammar: Grammar, symbols: Array, constants: Array, program: int | Array, inputs: Array
) -> tuple[Array, Tape]:
    """The outputs and the chained tape of one of the programs, on [variables, rows], on a CPU."""
    machine = Machine(grammar, symbols=symbols, constants=constants, program=program)
    rows = load(blank_rows(grammar, inputs.shape[-1], inputs.dtype), inputs)
    rows, end, tape = _run_to_end(machine.taped_step, rows, machine.start(), machine.blank_tape(rows))
    return machine.outputs(rows, end), chain(tape, (symbols[program] != EMPTY).sum())


def _serial_tape(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Tape:
    def tape_of(program: Array) -> Tape:
        return run_taped(grammar, symbols, constants, program, inputs[program % len(inputs)])[1]

    return lax.map(tape_of, jnp.arange(len(symbols), dtype=jnp.int32))


def _lockstep_outputs(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Array:
    run = functools.partial(lockstep.outputs, grammar)
    most = LOCKSTEP.room // (grammar.max_nodes * inputs.shape[-1])
    if most >= len(symbols) or len(inputs) > 1:
        return in_chunks(run, most, symbols, constants, inputs)
    # A chunk takes as many steps as its longest program, so programs of like length go together.
    order = jnp.argsort((symbols >= grammar.first_function).sum(axis=1))
    return in_chunks(run, most, symbols[order], constants[order], inputs)[jnp.argsort(order)]


def in_chunks(function: Callable[..., Array], most: int, *batch: Array) -> Array:
    """`function` on at most `most` programs at a time. An array with one row is shared by all."""
    count = len(batch[0])
    num_chunks = math.ceil(count / max(most, 1))
    if num_chunks == 1:
        return function(*batch)
    size = math.ceil(count / num_chunks)

    def run(chunk: Array) -> tuple[Array, Array]:
        # The last chunk overlaps the one before it, so that nothing is padded.
        start = jnp.minimum(chunk * size, count - size)
        parts = [array if len(array) == 1 else lax.dynamic_slice_in_dim(array, start, size) for array in batch]
        return start, function(*parts)

    def fill(chunk: Array, results: Array) -> Array:
        start, part = run(chunk)
        return lax.dynamic_update_slice_in_dim(results, part, start, 0)

    _, like = jax.eval_shape(run, 0)
    return lax.fori_loop(0, num_chunks, fill, jnp.zeros((count, *like.shape[1:]), like.dtype))


class Schedule(NamedTuple):
    """A way to get the `outputs`, [programs, outputs, rows], and the chained `tape`, in about `room` numbers."""

    outputs: Callable[[Grammar, Array, Array, Array], Array]
    tape: Callable[[Grammar, Array, Array, Array], Tape]
    room: int


SERIAL = Schedule(outputs=_serial_outputs, tape=_serial_tape, room=2**16)
LOCKSTEP = Schedule(outputs=_lockstep_outputs, tape=lockstep.tape, room=2**28)
