"""A formula as a SymPy expression, as text, and as LaTeX. Names are only ever symbols."""

__lazy_modules__ = ["sympy", "sympy.printing.latex", "sympy.printing.str"]

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from memejax.programs.symbolic import sympy_call
from memejax.programs.text import quoted
from memejax.symbolic.fitting.snapping import simple_near
from memejax.symbolic.formulas.formula import Call, Factor, Sum

_LATEX_ESCAPES = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", " ": r"\ ", "-": r"\text{-}"}
_LATEX_ESCAPES |= {sign: "\\" + sign for sign in "{}$&#_%"}


def to_sympy(formula: Sum, names: Sequence[str]) -> Any:
    def number(value: float, free: bool = False) -> Any:
        simple = simple_near(value, 0)
        if value % 1 == 0 and abs(value) < 1e6:
            return sympy.Integer(int(value))
        is_decimal = (
            simple is not None
            and not simple.turns
            and 1000 % simple.ratio.denominator == 0
            and simple.ratio.denominator > 4
        )
        if (
            simple is None
            or is_decimal
            or not math.isclose(simple.value, abs(value), rel_tol=2e-15)
            or (simple.turns and (free or "pi" in names))
        ):
            return sympy.Float(value)
        return sympy.Rational(simple.ratio) * sympy.pi ** sympy.Rational(simple.turns) * (1 if value > 0 else -1)

    def factor(own: Factor) -> Any:
        if not isinstance(own.base, Call):
            return sympy.Symbol(names[own.base]) ** number(own.power)
        function = own.base.function
        arguments = map(total, own.base.arguments)
        base = next(arguments) if function is None else sympy_call(function, *arguments)
        return base ** number(own.power)

    def total(terms: Sum) -> Any:
        return sympy.Add(
            *(sympy.Mul(number(term.coefficient, term.free), *map(factor, term.factors)) for term in terms)
        )

    return total(formula)


def size_of(formula: Sum, names: Sequence[str]) -> int:
    """The nodes of the SymPy expression."""
    return sum(1 for _ in sympy.preorder_traversal(to_sympy(formula, names)))


def _rounded(number: Any, digits: int | None) -> float:
    return float(number) if digits is None else float(f"{float(number):.{digits}g}")


@functools.cache
def _printers(digits: int | None = None) -> tuple[Any, Any]:
    class Text(StrPrinter):
        def _print_Float(self, number: Any) -> str:
            return repr(_rounded(number, digits))

        def _print_Symbol(self, symbol: Any) -> str:
            return quoted(symbol.name)

    class Latex(LatexPrinter):
        def _print_Float(self, number: Any) -> str:
            mantissa, _, exponent = repr(_rounded(number, digits)).partition("e")
            return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else mantissa

        def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
            return latex_name(symbol.name)

    return Text(), Latex()


def latex_name(name: str) -> str:
    if match := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        return f"{match[1]}_{{{match[2]}}}" if match[2] else name
    return r"\mathrm{" + "".join(_LATEX_ESCAPES.get(sign, sign) for sign in name) + "}"


def to_text(formula: Sum, names: Sequence[str], digits: int | None = None) -> str:
    """With every digit of its constants, unless told. A name that is not an identifier is in backticks."""
    return _printers(digits)[0].doprint(to_sympy(formula, names))


def to_latex(formula: Sum, names: Sequence[str]) -> str:
    return _printers()[1].doprint(to_sympy(formula, names))
