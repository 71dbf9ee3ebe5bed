"""A formula as a SymPy expression, as text, and as LaTeX. Names are only ever symbols."""

from __future__ import annotations

__lazy_modules__ = ["sympy", "sympy.printing.latex", "sympy.printing.str"]

import functools
import math
import re
from collections.abc import Sequence

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from memejax.programs.symbolic import sympy_call
from memejax.programs.text import quoted
from memejax.symbolic.formulas.formula import Call, Factor, Sum, Term
from memejax.symbolic.formulas.simple_numbers import simple_near

_LATEX_ESCAPES = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", " ": r"\ ", "-": r"\text{-}"}
_LATEX_ESCAPES |= {sign: "\\" + sign for sign in "{}$&#_%"}


# Larger whole numbers read better as floats.
_MAX_INTEGER = 1e6


def _sympy_number(value: float, allows_pi: bool) -> sympy.Expr:
    """An integer, a ratio or a multiple of pi where the value is exactly that, and otherwise a float."""
    if value % 1 == 0 and abs(value) < _MAX_INTEGER:
        return sympy.Integer(int(value))
    simple = simple_near(value, 0)
    if simple is None or not math.isclose(simple.value, abs(value), rel_tol=2e-15):
        return sympy.Float(value)
    # 0.2 reads better than 1/5, but 1/4 and 1/3 stay ratios.
    denominator = simple.ratio.denominator
    is_short_decimal = not simple.pi_power and denominator > 4 and 1000 % denominator == 0
    if is_short_decimal or (simple.pi_power and not allows_pi):
        return sympy.Float(value)
    return sympy.Rational(simple.ratio) * sympy.pi ** sympy.Rational(simple.pi_power) * (1 if value > 0 else -1)


def to_sympy(formula: Sum, names: Sequence[str]) -> sympy.Expr:
    allows_pi = "pi" not in names

    def of_factor(factor: Factor) -> sympy.Expr:
        if isinstance(factor.base, Call):
            function = factor.base.function
            arguments = map(of_sum, factor.base.arguments)
            base = next(arguments) if function is None else sympy_call(function, *arguments)
        else:
            base = sympy.Symbol(names[factor.base])
        return base ** _sympy_number(factor.power, allows_pi)

    def of_term(term: Term) -> sympy.Expr:
        coefficient = _sympy_number(term.coefficient, allows_pi and not term.free)
        return sympy.Mul(coefficient, *map(of_factor, term.factors))

    def of_sum(terms: Sum) -> sympy.Expr:
        return sympy.Add(*map(of_term, terms))

    return of_sum(formula)


def size_of(formula: Sum, names: Sequence[str]) -> int:
    """The nodes of the SymPy expression."""
    return sum(1 for _ in sympy.preorder_traversal(to_sympy(formula, names)))


def _rounded(number: sympy.Float, digits: int | None) -> float:
    return float(number) if digits is None else float(f"{float(number):.{digits}g}")


@functools.cache
def _printers(digits: int | None = None) -> tuple[StrPrinter, LatexPrinter]:
    """The classes are defined in here so that SymPy is not loaded until a formula is printed."""

    class Text(StrPrinter):
        def _print_Float(self, number: sympy.Float) -> str:
            return repr(_rounded(number, digits))

        def _print_Symbol(self, symbol: sympy.Symbol) -> str:
            return quoted(symbol.name)

    class Latex(LatexPrinter):
        def _print_Float(self, number: sympy.Float) -> str:
            mantissa, _, exponent = repr(_rounded(number, digits)).partition("e")
            return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else mantissa

        def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
            return latex_name(symbol.name)

    return Text(), Latex()


def latex_name(name: str) -> str:
    if match := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        return f"{match[1]}_{{{match[2]}}}" if match[2] else name
    return r"\mathrm{" + "".join(_LATEX_ESCAPES.get(sign, sign) for sign in name) + "}"


def to_text(formula: Sum, names: Sequence[str], digits: int | None = None) -> str:
    """With every digit of its constants, unless told. A name that is not an identifier is in backticks."""
    return _printers(digits)[0].doprint(to_sympy(formula, names))


def sketch(formula: Sum, names: Sequence[str], digits: int) -> str:
    """Term by term, as the search holds it. It is for progress lines, which should not wait for SymPy to load."""

    def of_factor(factor: Factor) -> str:
        if isinstance(factor.base, Call):
            base = f"{factor.base.name}({', '.join(map(of_sum, factor.base.arguments))})"
        else:
            base = quoted(names[factor.base])
        power = f"{factor.power:.{digits}g}"
        return base if power == "1" else f"{base}**{power}"

    def of_term(term: Term) -> str:
        size = f"{abs(term.coefficient):.{digits}g}"
        parts = [*([] if size == "1" and term.factors else [size]), *map(of_factor, term.factors)]
        return f"{' - ' if term.coefficient < 0 else ' + '}{'*'.join(parts)}"

    def of_sum(terms: Sum) -> str:
        text = "".join(map(of_term, terms)) or " + 0"
        return text.removeprefix(" + ") if text.startswith(" + ") else "-" + text.removeprefix(" - ")

    return of_sum(formula)


def to_latex(formula: Sum, names: Sequence[str]) -> str:
    return _printers()[1].doprint(to_sympy(formula, names))
