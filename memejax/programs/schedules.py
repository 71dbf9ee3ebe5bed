"""How the machine is run: one instruction after another on a CPU, and all programs in lockstep elsewhere.

Each schedule takes `symbols` and `constants`, [programs, nodes], and `inputs`, [1 or programs, variables, rows].
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.programs import lockstep
from memejax.programs.elementary import LARGEST_ANGLE
from memejax.programs.grammar import EMPTY, Grammar
from memejax.programs.machine import Machine, Tape, blank_rows, chain, load

# Rows of this many bytes stay in cache, and are long enough to hide the branches between them.
_TILE_BYTES = 12288
_BOUNDED = ("sin", "cos", "log", "rlog", "tanh", "atan")


def _run_out(step: Callable[..., tuple], *start: Any) -> tuple:
    return lax.while_loop(lambda carry: carry[1].node >= 0, lambda carry: step(*carry), start)


def _serial_outputs(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Array:
    programs, (owners, variables, columns) = len(symbols), inputs.shape
    tiles = -(-columns * inputs.dtype.itemsize // _TILE_BYTES)
    width, zero = min(columns, -(-columns // (32 * tiles)) * 32), jnp.int32(0)

    bounded = [each.is_built_in and each.name in _BOUNDED for each in grammar.functions]
    leaves = jnp.append(jnp.abs(constants).max(), jnp.abs(inputs).max(axis=(0, 2)))
    small = jnp.append(leaves <= LARGEST_ANGLE, jnp.array(bounded))

    def sweep(tile: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # The last tile overlaps the one before it, so that nothing is padded.
        column = jnp.minimum(tile * width, columns - width)

        def loaded(rows: Array, owner: Array) -> Array:
            return load(rows, lax.dynamic_slice(inputs, (owner, zero, column), (1, variables, width))[0])

        def run(program: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            machine, (rows, outputs) = Machine(grammar, symbols, constants, program, small), carry
            rows, end = _run_out(machine.step, loaded(rows, program) if owners > 1 else rows, machine.start())
            return rows, lax.dynamic_update_slice(outputs, machine.outputs(rows, end)[None], (program, zero, column))

        return lax.fori_loop(zero, jnp.int32(programs), run, (loaded(carry[0], zero), carry[1]))

    blank = blank_rows(grammar, width, inputs.dtype), jnp.zeros((programs, grammar.outputs, columns), inputs.dtype)
    return lax.fori_loop(zero, jnp.int32(tiles), sweep, blank)[1]


def run_taped(grammar: Grammar, symbols: Array, constants: Array, program: Any, inputs: Array) -> tuple[Array, Tape]:
    """The outputs and the chained tape of one of the programs, on [variables, rows], on a CPU."""
    machine = Machine(grammar, symbols, constants, program)
    rows = load(blank_rows(grammar, inputs.shape[-1], inputs.dtype), inputs)
    rows, end, tape = _run_out(machine.taped_step, rows, machine.start(), machine.blank_tape(rows))
    return machine.outputs(rows, end), chain(tape, (symbols[program] != EMPTY).sum())


def _serial_tape(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Tape:
    def tape_of(program: Array) -> Tape:
        return run_taped(grammar, symbols, constants, program, inputs[program % len(inputs)])[1]

    return lax.map(tape_of, jnp.arange(len(symbols), dtype=jnp.int32))


def _lockstep_outputs(grammar: Grammar, symbols: Array, constants: Array, inputs: Array) -> Array:
    run, most = functools.partial(lockstep.outputs, grammar), LOCKSTEP.room // (grammar.max_nodes * inputs.shape[-1])
    if most >= len(symbols) or len(inputs) > 1:
        return in_chunks(run, most, symbols, constants, inputs)
    # A chunk takes as many steps as its longest program, so programs of like length go together.
    order = jnp.argsort((symbols >= grammar.first_function).sum(axis=1))
    return in_chunks(run, most, symbols[order], constants[order], inputs)[jnp.argsort(order)]


def in_chunks(function: Callable[..., Any], most: int, *batch: Any) -> Any:
    """`function` on at most `most` programs at a time. An array with one row is shared by all."""
    count = len(batch[0])
    chunks = -(-count // max(most, 1))
    if chunks == 1:
        return function(*batch)
    size = -(-count // chunks)

    def own(chunk: Array) -> Any:
        start = jnp.minimum(chunk * size, count - size)
        return start, function(
            *jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else lax.dynamic_slice_in_dim(leaf, start, size), batch)
        )

    def fill(chunk: Array, results: Any) -> Any:
        start, new = own(chunk)
        return jax.tree.map(lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0), results, new)

    blank = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape[1:]), leaf.dtype), jax.eval_shape(own, 0)[1])
    return lax.fori_loop(0, chunks, fill, blank)


class Schedule(NamedTuple):
    """A way to get the `outputs`, [programs, outputs, rows], and the chained `tape`, in about `room` numbers."""

    outputs: Callable[[Grammar, Array, Array, Array], Array]
    tape: Callable[[Grammar, Array, Array, Array], Tape]
    room: int


SERIAL = Schedule(_serial_outputs, _serial_tape, 2**16)
LOCKSTEP = Schedule(_lockstep_outputs, lockstep.tape, 2**28)
