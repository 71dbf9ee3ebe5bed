"""A program as a SymPy expression. SymPy is imported where it is used, since it is slow to load."""

__lazy_modules__ = ["sympy"]

import math
from typing import NamedTuple

import numpy as np
import sympy

from memejax.programs.grammar import Grammar
from memejax.programs.primitives import Primitive
from memejax.programs.text import fold

# Where one of these gives zero, that has the sign of the product of its arguments.
_KEEP_SIGN = ("mul", "div", "pdiv", "inv", "cube", "sqrt", "cbrt", "sin", "tan", "asin", "atan", "tanh")


class _Part(NamedTuple):
    """`sign` is an expression with the sign of the value. It tells -0 from 0, which matters to a division."""

    expression: "sympy.Expr"
    sign: "sympy.Expr"


def sympy_call(primitive: Primitive, *arguments: "sympy.Expr") -> "sympy.Expr":
    """The primitive's SymPy form on real arguments.

    Symbols are plain, so that users can substitute their own. SymPy takes those for complex, and would turn
    `abs(exp(x))` into `exp(re(x))`.
    """
    form = primitive.sympy or sympy.Function(primitive.name)
    result = sympy.sympify(form(*arguments), strict=True)
    if not result.has(sympy.re, sympy.im, sympy.arg, sympy.conjugate):
        return result
    reals = {sympy.Dummy(real=True): argument for argument in arguments}
    result = form(*reals).replace(sympy.Abs, lambda inner: sympy.Abs(inner.xreplace(reals), evaluate=False))
    return result.xreplace(reals)


def _number(value: np.floating) -> "sympy.Expr":
    if not math.isfinite(value):
        return sympy.sympify(float(value))
    return sympy.Float(str(value), max(15, np.finfo(type(value)).precision + 2))


def _call(primitive: Primitive, parts: tuple[_Part, ...]) -> "sympy.Expr":
    """With infinities as floating point has them, since a later function may make them finite again."""
    arguments = [part.expression for part in parts]
    # Only a branch that is not taken may be undefined.
    if sympy.nan in (arguments[:1] if primitive.name == "if" else arguments):
        return sympy.nan
    if not primitive.is_built_in:
        return sympy_call(primitive, *arguments)
    if primitive.name in ("div", "inv") and arguments[-1].is_zero:
        return sympy.Mul(*arguments[:-1], sympy.oo, parts[-1].sign)
    if primitive.name == "log" and arguments[0].is_zero:
        return -sympy.oo
    try:
        return sympy_call(primitive, *arguments).xreplace({sympy.zoo: sympy.oo})
    except (TypeError, ValueError, ZeroDivisionError):
        return sympy.nan  # SymPy refuses to compare what it can prove is not real


def _in_float64(constant: "sympy.Expr") -> "sympy.Expr":
    """SymPy's numbers never overflow, and the sine of a tower of exponentials would not finish."""
    if constant in (sympy.oo, -sympy.oo) or (constant.is_Rational and abs(constant) < 2**20):
        return constant
    value = complex(constant) if constant.is_finite else complex(math.nan)
    return sympy.nan if value.imag else _number(np.float64(value.real))


def _apply(primitive: Primitive, *parts: _Part) -> _Part:
    result = _call(primitive, parts)
    if result.has(sympy.AccumBounds):  # such as the sine of infinity
        result = sympy.nan
    if not result.is_number:
        return _Part(result, sign=result)
    result = _in_float64(result)
    if not result.is_zero:
        return _Part(result, sign=result)
    if primitive.name == "neg":
        return _Part(result, sign=-parts[0].sign)
    return _Part(result, sign=math.prod(part.sign for part in parts) if primitive.name in _KEEP_SIGN else 1)


def to_sympy(grammar: Grammar, symbols: np.ndarray, constants: np.ndarray) -> "sympy.Expr | tuple[sympy.Expr, ...]":
    """The expression; a tuple of them for several outputs. One that is a constant and not real is `nan`."""

    def constant(value: np.floating) -> _Part:
        return _Part(_number(value), sign=-1 if np.signbit(value) else 1)

    def variable(name: str) -> _Part:
        return _Part(sympy.Symbol(name), sign=sympy.Symbol(name))

    parts = fold(grammar, symbols, constants, constant, variable, _apply)
    outputs = [sympy.nan if part.expression in (sympy.oo, -sympy.oo) else part.expression for part in parts]
    return outputs[0] if grammar.outputs == 1 else tuple(outputs)
