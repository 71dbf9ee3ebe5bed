"""A program as a formula."""

import keyword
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
