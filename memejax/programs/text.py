"""A program as a formula, and as a SymPy expression."""

import keyword
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.primitives import Primitive

# How tightly each operator binds, as in Python.
BINDING = {"<": 1, "<=": 1, ">": 1, ">=": 1, "==": 1, "+": 2, "-": 2, "*": 3, "/": 3, "**": 5}
NEGATION, ATOM = 4, 6


def fold(
    grammar: Grammar,
    symbols: np.ndarray,
    constants: np.ndarray,
    number: Callable[[Any], Any],
    variable: Callable[[str], Any],
    apply: Callable[..., Any],
) -> list[Any]:
    """Build something from a program's leaves up, with `apply(primitive, *arguments)`. One result for each output."""
    stack: list[Any] = []
    for symbol, constant in reversed(list(zip(symbols.tolist(), constants, strict=True))):
        if symbol >= grammar.first_function:
            primitive = grammar.functions[symbol - grammar.first_function]
            stack.append(apply(primitive, *(stack.pop() for _ in range(primitive.arity))))
        elif symbol != EMPTY:
            stack.append(number(constant) if symbol == CONSTANT else variable(grammar.variables[symbol - 1]))
    return stack[::-1]


def quoted(name: str) -> str:
    """A variable's name, in backticks unless it is a plain identifier."""
    plain = name.isidentifier() and not keyword.iskeyword(name) and name.replace("_", "a").isalnum()
    return name if plain else "`" + name.replace("`", "``") + "`"


def write(grammar: Grammar, symbols: np.ndarray, constants: np.ndarray) -> str:
    """The formula, with every digit that its constants need and the brackets that keep its tree."""

    def within(part: tuple[str, int], binding: int) -> str:
        return part[0] if part[1] >= binding else f"({part[0]})"

    def apply(primitive: Primitive, *parts: tuple[str, int]) -> tuple[str, int]:
        sign = primitive.sign
        if sign is None:
            return f"{primitive.name}({', '.join(text for text, _ in parts)})", ATOM
        if sign == "**":
            return f"{within(parts[0], ATOM)}**{within(parts[1], ATOM)}", BINDING[sign]
        if len(parts) == 2:
            binding = BINDING[sign]
            # Comparisons do not chain.
            return f"{within(parts[0], max(binding, 2))} {sign} {within(parts[1], binding + 1)}", binding
        if sign == "-":
            # Without brackets, the negation of a number would read as a negative number.
            return "-" + within(parts[0], ATOM + (parts[0][1] == ATOM and parts[0][0][0].isdigit())), NEGATION
        if sign == "1 /":
            return f"1 / {within(parts[0], NEGATION)}", BINDING["/"]
        return within(parts[0], ATOM) + sign, BINDING["**"]

    def number(value: Any) -> tuple[str, int]:
        return str(value), NEGATION if np.signbit(value) else ATOM

    outputs = fold(grammar, symbols, constants, number, lambda name: (quoted(name), ATOM), apply)
    return ", ".join(text for text, _ in outputs)


def to_sympy(grammar: Grammar, symbols: np.ndarray, constants: np.ndarray) -> Any:
    """The expression; a tuple of them for several outputs. A part that is nowhere real becomes `nan`."""
    import sympy  # here, since it is slow to load

    def number(value: Any) -> Any:
        return (
            sympy.Float(str(value), max(15, np.finfo(type(value)).precision + 2)) if math.isfinite(value) else sympy.nan
        )

    def apply(primitive: Primitive, *parts: Any) -> Any:
        # Only a branch that is not taken may be undefined.
        if sympy.nan in (parts[:1] if primitive.name == "if" else parts):
            return sympy.nan
        try:
            result = sympy.sympify((primitive.sympy or sympy.Function(primitive.name))(*parts), strict=True)
        except (TypeError, ValueError, ZeroDivisionError):
            if not primitive.is_built_in:
                raise
            return sympy.nan  # SymPy refuses to compare what it can prove is not real
        if not result.is_number:
            return sympy.nan if result.has(sympy.zoo) and not result.has(sympy.Piecewise) else result
        # SymPy's numbers never overflow, and the sine of a tower of exponentials would not finish.
        value = complex(result) if result.is_finite else complex(math.nan)
        if value.imag or not math.isfinite(value.real):
            return sympy.nan
        return result if result.is_Rational and abs(value) < 2**20 else number(np.float64(value.real))

    outputs = fold(grammar, symbols, constants, number, sympy.Symbol, apply)
    return outputs[0] if grammar.outputs == 1 else tuple(outputs)
