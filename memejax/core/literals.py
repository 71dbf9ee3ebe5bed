"""Turn the numbers that are written into a trace into an input, so that other numbers compile nothing.

A Python number that sets a shape or picks a branch never reaches the trace as a number, so it is left alone.
"""

import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal, Var

# Numbers beyond this many stay in the trace.
_CAPACITY = 1024
# XLA replaces a power with one of these exponents by something many times faster.
_CHEAP_EXPONENTS = (-1.0, 0.5, 1.0, 2.0, 3.0)
# Anywhere else a whole number is most likely an index or a loop's counter, which XLA should know.
_INTEGER_USES = {"add", "sub", "mul", "max", "min", "eq", "ne", "lt", "le", "gt", "ge", "convert_element_type", "jit"}
# A loop or branch is rebuilt only if these are all its parameters, under the names of any supported JAX.
_KNOWN_PARAMETERS = {
    "scan": {"jaxpr", "length", "reverse", "unroll", "num_consts", "num_carry", "linear", "ft_in", "ft_out"},
    "while": {"cond_jaxpr", "cond_nconsts", "body_jaxpr", "body_nconsts"},
    "cond": {"branches"},
}
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep


class _Interpreter:
    """Evaluates jaxprs, and reads each of their numbers from the next entry of `table`.

    Attributes:
        numbers: What those entries must hold.
    """

    def __init__(self, table: Array) -> None:
        self._table = table
        self.numbers: list[float] = []

    def run(self, jaxpr: Any, consts: Sequence[Any], inputs: Sequence[Any], in_loop: bool) -> list[Any]:
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *inputs], strict=True))

        def read(variable: object, use: str) -> Any:
            return self._number(variable, use, in_loop) if isinstance(variable, Literal) else known[variable]

        for equation in jaxpr.eqns:
            name = equation.primitive.name
            uses = ["base", "exponent"] if name == "pow" else [name] * len(equation.invars)
            operands = list(map(read, equation.invars, uses))
            with equation.ctx.manager:
                results = self._apply(jaxpr, equation, operands, in_loop)
            known.update(zip(equation.outvars, results, strict=True))
        return [read(variable, "output") for variable in jaxpr.outvars]

    def _number(self, literal: Any, use: str, in_loop: bool) -> Any:
        if literal.aval.shape != () or len(self.numbers) == _CAPACITY:
            return literal.val
        dtype = literal.aval.dtype
        if jnp.issubdtype(dtype, jnp.floating):
            is_cheap_power = use == "exponent" and literal.val in _CHEAP_EXPONENTS
            is_data = dtype.itemsize <= self._table.dtype.itemsize and not is_cheap_power
        elif jnp.issubdtype(dtype, jnp.signedinteger):
            is_exact = abs(int(literal.val)) <= 2 ** jnp.finfo(self._table.dtype).nmant
            is_data = is_exact and use in _INTEGER_USES and not in_loop
        else:
            is_data = False
        if not is_data:
            return literal.val
        entry = lax.index_in_dim(self._table, len(self.numbers), keepdims=False)
        self.numbers.append(float(literal.val))
        return lax.convert_element_type(entry, dtype)

    def _call(self, closed: Any, inputs: Sequence[Any], in_loop: bool) -> list[Any]:
        return self.run(closed.jaxpr, closed.consts, inputs, in_loop)

    def _apply(self, jaxpr: Any, equation: Any, operands: list[Any], in_loop: bool) -> Sequence[Any]:
        name = equation.primitive.name
        params = equation.params
        is_known = name in _KNOWN_PARAMETERS and params.keys() <= _KNOWN_PARAMETERS[name] and not equation.effects
        if name == "jit" and _is_users_own(params):
            return self._call(params["jaxpr"], operands, in_loop)
        if is_known and name == "scan":
            return self._scan(equation, operands)
        if is_known and name == "while" and params["cond_jaxpr"].out_avals[0].shape == ():
            return self._while(params, operands)
        if is_known and name == "cond":
            branches = [lambda *inputs, own=own: self._call(own, inputs, in_loop) for own in params["branches"]]
            return lax.switch(operands[0], branches, *operands[1:])
        variables = [Var(variable.aval) for variable in equation.invars]
        alone = jaxpr.replace(
            constvars=[],
            invars=variables,
            outvars=equation.outvars,
            eqns=[equation.replace(invars=variables)],
        )
        return jax.core.eval_jaxpr(alone, (), *operands)

    def _scan(self, equation: Any, operands: list[Any]) -> list[Any]:
        params = equation.params
        body = params["jaxpr"]
        # What is scanned over, or stacked, has one more axis outside the body than inside.
        num_scanned = sum(
            outer.aval.ndim != own.ndim for outer, own in zip(equation.invars, body.in_avals, strict=True)
        )
        num_carried = sum(
            outer.aval.ndim == own.ndim for outer, own in zip(equation.outvars, body.out_avals, strict=True)
        )
        num_consts = len(operands) - num_scanned - num_carried

        def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
            results = self._call(body, [*operands[:num_consts], *carry, *slices], in_loop=True)
            return results[:num_carried], results[num_carried:]

        carry, stacked = lax.scan(
            step,
            operands[num_consts : num_consts + num_carried],
            operands[num_consts + num_carried :],
            length=params["length"],
            reverse=params["reverse"],
            unroll=params["unroll"],
        )
        return [*carry, *stacked]

    def _while(self, params: dict[str, Any], operands: list[Any]) -> list[Any]:
        body_start = params["cond_nconsts"]
        carry_start = body_start + params["body_nconsts"]
        return lax.while_loop(
            lambda carry: self._call(params["cond_jaxpr"], [*operands[:body_start], *carry], in_loop=True)[0],
            lambda carry: self._call(params["body_jaxpr"], [*operands[body_start:carry_start], *carry], in_loop=True),
            operands[carry_start:],
        )


def _is_users_own(params: dict[str, Any]) -> bool:
    """Whether a jitted function may be inlined. JAX's own hold no number of the user's, and shardings must stay."""
    shardings = [*params["in_shardings"], *params["out_shardings"]]
    is_sharded = any(isinstance(each, jax.sharding.Sharding) for each in shardings)
    return not is_sharded and _JAX_FOLDER not in params["jaxpr"].jaxpr.debug_info.func_src_info


def without_literals(closed: Any) -> tuple[Any, tuple[Any, ...]]:
    """A trace that computes the same, and the inputs that it takes before those of the given one."""
    table = np.zeros(_CAPACITY, jnp.result_type(float))

    def evaluate(traced_table: Array, consts: list[Array], *inputs: Array) -> list[Array]:
        interpreter = _Interpreter(traced_table)
        results = interpreter.run(closed.jaxpr, consts, inputs, in_loop=False)
        table[: len(interpreter.numbers)] = interpreter.numbers
        return results

    inputs = [jax.ShapeDtypeStruct(each.shape, each.dtype, weak_type=each.weak_type) for each in closed.in_avals]
    return jax.make_jaxpr(evaluate)(table, list(closed.consts), *inputs), (table, *closed.consts)
