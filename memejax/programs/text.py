"""A program as a formula."""

import keyword
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.primitives import Primitive

# How tightly each operator binds, as in Python.
BINDING = {"<": 1, "<=": 1, ">": 1, ">=": 1, "==": 1, "+": 2, "-": 2, "*": 3, "/": 3, "**": 5}
COMPARISON = BINDING["<"]
NEGATION = 4
ATOM = 6


class _Text(NamedTuple):
    """A part of a formula, and how tightly its outermost operator binds."""

    text: str
    binding: int

    def within(self, binding: int) -> str:
        """The text, in brackets unless it binds at least this tightly."""
        return self.text if self.binding >= binding else f"({self.text})"


def fold[Result](
    grammar: Grammar,
    symbols: np.ndarray,
    constants: np.ndarray,
    number: Callable[[Any], Result],
    variable: Callable[[str], Result],
    apply: Callable[..., Result],
) -> list[Result]:
    """Build something from a program's leaves up, with `apply(primitive, *arguments)`. One result for each output."""
    stack: list[Result] = []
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


def _number(value: np.floating) -> _Text:
    return _Text(str(value), NEGATION if np.signbit(value) else ATOM)


def _variable(name: str) -> _Text:
    return _Text(quoted(name), ATOM)


def _call(primitive: Primitive, *parts: _Text) -> _Text:
    sign = primitive.sign
    if sign is None:
        return _Text(f"{primitive.name}({', '.join(part.text for part in parts)})", ATOM)
    first = parts[0]
    if sign == "**":
        return _Text(f"{first.within(ATOM)}**{parts[1].within(ATOM)}", BINDING[sign])
    if len(parts) == 2:
        binding = BINDING[sign]
        # Comparisons do not chain, so one on the left needs brackets too.
        left = first.within(max(binding, COMPARISON + 1))
        right = parts[1].within(binding + 1)
        return _Text(f"{left} {sign} {right}", binding)
    if sign == "-":
        # Without brackets, the negation of a number would read as a negative number.
        operand = f"({first.text})" if first.text[0].isdigit() else first.within(ATOM)
        return _Text(f"-{operand}", NEGATION)
    if sign == "1 /":
        return _Text(f"1 / {first.within(NEGATION)}", BINDING["/"])
    return _Text(first.within(ATOM) + sign, BINDING["**"])


def write(grammar: Grammar, symbols: np.ndarray, constants: np.ndarray) -> str:
    """The formula, with every digit that its constants need and the brackets that keep its tree."""
    outputs = fold(grammar, symbols, constants, _number, _variable, _call)
    return ", ".join(output.text for output in outputs)
