"""Evaluation as JAX primitives, so that `vmap` and derivatives keep the schedule's speed and memory.

Under an outer `vmap` the machine's branches would become selects, and its loops have no reverse mode. Here a batch is
folded into the programs or the rows instead, and a derivative is a linear map that replays the programs in chunks.
"""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import Mesh, PartitionSpec

from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.machine import Tape
from memejax.programs.schedules import LOCKSTEP, SERIAL, Schedule, in_chunks

# The nodes times rows that are worth a hand-over to another CPU device.
_WORK_TO_SHARE = 2**21
# A node's fixed cost is about that of this many rows.
_OVERHEAD_ROWS = 64

type Along = Literal["constants", "inputs"]
# What `vmap` maps over in each argument, or None.
type Axes = tuple[int | None, ...]

# symbols and constants [programs, nodes], inputs [1 or programs, variables, rows] -> [programs, outputs, rows]
_evaluate = Primitive("evaluate_programs")
# The same and tangents, [programs, directions, nodes] or [programs, directions, variables, rows]
# -> [programs, directions, outputs, rows]. Transposed, it maps the other way.
_linearised = Primitive("linearised_programs")


def evaluate(grammar: Grammar, symbols: Array, constants: Array, inputs: Array, pinned: bool = False) -> Array:
    """The outputs. If the user has configured several CPU devices they share the programs, unless `pinned` to one."""
    run = functools.partial(_evaluate.bind, grammar=grammar)
    programs = len(symbols)
    work = symbols.size * (inputs.shape[-1] + _OVERHEAD_ROWS)
    worthwhile = work >= _WORK_TO_SHARE and programs >= jax.local_device_count() > 1
    if pinned or not worthwhile or jax.default_backend() != "cpu":
        return run(symbols, constants, inputs)
    mesh = Mesh(jax.local_devices(), "programs")
    split = PartitionSpec("programs")
    in_use = [jax.sharding.get_abstract_mesh(), *(jax.typeof(each).sharding.mesh for each in (symbols, inputs))]
    if not all(each.empty or each == mesh.abstract_mesh for each in in_use):
        return run(symbols, constants, inputs)

    def padded(array: Array) -> Array:
        return jnp.pad(array, [(0, -programs % mesh.size)] + [(0, 0)] * (array.ndim - 1), mode="edge")

    shared = len(inputs) == 1
    specs = (split, split, PartitionSpec() if shared else split)
    spread = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return spread(padded(symbols), padded(constants), inputs if shared else padded(inputs))[:programs]


def _push_forward(grammar: Grammar, symbols: Array, tape: Tape, along: Along, tangents: Array) -> Array:
    """The change in the outputs for a change in the constants or the inputs, from the tape's derivatives."""
    is_root = (tape.parents == np.arange(grammar.max_nodes)[None]) & (symbols != EMPTY)
    dtype = tape.slopes.dtype
    product = functools.partial(jnp.einsum, precision="highest")
    output = jax.nn.one_hot(jnp.cumsum(is_root, axis=1) - 1, grammar.outputs, dtype=dtype)
    if along == "constants":
        weights = jnp.where((symbols == CONSTANT)[:, None, None], tangents[:, :, None] * output.mT[:, None], 0)
        return product("pdon,pnr->pdor", weights, tape.slopes)
    variable = jax.nn.one_hot(symbols - 1, len(grammar.variables), dtype=dtype)
    jacobian = product("pno,pnv,pnr->povr", output, variable, tape.slopes)
    return (jacobian[:, None] * tangents[:, :, None]).sum(axis=3)


def _linear_shape(grammar: Grammar, vectors: Array, rows: int, along: Along, transposed: bool) -> tuple[int, ...]:
    argument_shape = (grammar.max_nodes,) if along == "constants" else (len(grammar.variables), rows)
    result_shape = argument_shape if transposed else (grammar.outputs, rows)
    return (*vectors.shape[:2], *result_shape)


def linearised(schedule: Schedule, *arrays: Array, grammar: Grammar, along: Along, transposed: bool) -> Array:
    rows = arrays[2].shape[-1]

    def chunk(symbols: Array, constants: Array, inputs: Array, vectors: Array) -> Array:
        tape = schedule.tape(grammar, symbols, constants, inputs)
        forward = functools.partial(_push_forward, grammar, symbols, tape, along)
        if not transposed:
            return forward(vectors)
        like = jax.ShapeDtypeStruct(_linear_shape(grammar, vectors, rows, along, True), vectors.dtype)
        return jax.linear_transpose(forward, like)(vectors)[0]

    return in_chunks(chunk, schedule.room // (grammar.max_nodes * rows), *arrays)


def _into_programs(arrays: tuple[Array, ...], axes: Axes) -> tuple[list[Array], int]:
    """The arrays with their batch axis folded into the programs, and the size of the batch."""
    count = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    fronted = [
        array[None] if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True)
    ]
    leading = (count, fronted[0].shape[1])
    folded = [jnp.broadcast_to(each, leading + each.shape[2:]).reshape(-1, *each.shape[2:]) for each in fronted]
    if axes[2] is None and len(arrays[2]) == 1:
        folded[2] = arrays[2]
    return folded, count


def _batch_evaluate(arrays: tuple[Array, ...], axes: Axes, grammar: Grammar) -> tuple[Array, int]:
    symbols_axis, constants_axis, inputs_axis = axes
    if symbols_axis is None and constants_axis is None and inputs_axis is not None:
        # Only the inputs differ, so the batch becomes more rows.
        inputs = jnp.moveaxis(arrays[2], inputs_axis, 2)
        outputs = evaluate(grammar, arrays[0], arrays[1], inputs.reshape(*inputs.shape[:2], -1))
        return outputs.reshape(*outputs.shape[:2], *inputs.shape[2:]), 2
    folded, count = _into_programs(arrays, axes)
    outputs = evaluate(grammar, folded[0], folded[1], folded[2])
    return outputs.reshape(count, -1, *outputs.shape[1:]), 0


def _batch_linearised(arrays: tuple[Array, ...], axes: Axes, **settings: object) -> tuple[Array, int]:
    *primal_axes, vectors_axis = axes
    if all(axis is None for axis in primal_axes) and vectors_axis is not None:
        # Only the vectors differ, so the batch becomes more directions.
        vectors = jnp.moveaxis(arrays[3], vectors_axis, 1)
        result = _linearised.bind(*arrays[:3], vectors.reshape(len(vectors), -1, *vectors.shape[3:]), **settings)
        return result.reshape(*vectors.shape[:3], *result.shape[2:]), 1
    folded, count = _into_programs(arrays, axes)
    result = _linearised.bind(*folded, **settings)
    return result.reshape(count, -1, *result.shape[1:]), 0


def _differentiate(
    primals: tuple[Array, ...], tangents: tuple[Array | ad.Zero, ...], grammar: Grammar
) -> tuple[Array, Array]:
    for each in grammar.functions:
        each.require_derivative()

    def change(along: Along, tangent: Array) -> Array:
        each = jnp.broadcast_to(tangent, (len(primals[0]), *tangent.shape[1:]))[:, None]
        return _linearised.bind(*primals, each, grammar=grammar, along=along, transposed=False)[:, 0]

    moving: dict[Along, Array | ad.Zero] = {"constants": tangents[1], "inputs": tangents[2]}
    changes = [change(along, tangent) for along, tangent in moving.items() if not isinstance(tangent, ad.Zero)]
    outputs = _evaluate.bind(*primals, grammar=grammar)
    return outputs, functools.reduce(jnp.add, changes) if changes else jnp.zeros_like(outputs)


def _transpose(
    cotangent: Array | ad.Zero, *arrays: Array, transposed: bool, **settings: object
) -> tuple[Array | None, ...]:
    """The map is linear only in its vectors, so the programs and the inputs get no cotangent."""
    vectors = _linearised.bind(*arrays[:3], ad.instantiate_zeros(cotangent), transposed=not transposed, **settings)
    return None, None, None, vectors


def _no_second_derivative(*_: object, **__: object) -> None:
    raise NotImplementedError("programs have first derivatives only")


def _register(primitive: Primitive, shape: Callable[..., tuple], run: Callable[..., Array]) -> None:
    @functools.cache
    def jitted(**settings: object) -> Callable[..., Array]:
        return jax.jit(functools.partial(primitive.bind, **settings))

    primitive.def_impl(lambda *arrays, **settings: jitted(**settings)(*arrays))
    primitive.def_abstract_eval(
        lambda *arrays, **settings: jax.core.ShapedArray(shape(*arrays, **settings), arrays[1].dtype)
    )
    for schedule, platform in ((LOCKSTEP, None), (SERIAL, "cpu")):
        lowering = mlir.lower_fun(functools.partial(run, schedule), multiple_results=False)
        mlir.register_lowering(primitive, lowering, platform=platform)


_register(
    _evaluate,
    lambda symbols, _, inputs, grammar: (symbols.shape[0], grammar.outputs, inputs.shape[-1]),
    lambda schedule, *arrays, grammar: schedule.outputs(grammar, *arrays),
)
_register(
    _linearised,
    lambda *arrays, grammar, **way: _linear_shape(grammar, arrays[3], arrays[2].shape[-1], **way),
    linearised,
)
batching.primitive_batchers[_evaluate] = _batch_evaluate
batching.primitive_batchers[_linearised] = _batch_linearised
ad.primitive_jvps[_evaluate] = _differentiate
ad.primitive_jvps[_linearised] = _no_second_derivative
ad.primitive_transposes[_linearised] = _transpose
