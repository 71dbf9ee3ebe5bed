"""What the user's choice of functions allows."""

from collections.abc import Sequence
from typing import NamedTuple

from memejax.programs import Primitive, Programs
from memejax.symbolic.formulas.formula import Call, Sum, sums

DEFAULT_FUNCTIONS = ("add", "sub", "mul", "div", "pow", "sqrt", "exp", "log", "sin", "cos", "tanh", "asin", "atan")
# The normal form itself says all that these can.
_ARITHMETIC = frozenset(("add", "sub", "neg", "mul", "div", "inv", "pow", "square", "cube", "sqrt"))


class Vocabulary(NamedTuple):
    """The names of the arithmetic that is allowed, and the other functions. Coefficients are always allowed."""

    arithmetic: frozenset[str]
    functions: tuple[Primitive, ...]

    @classmethod
    def of(cls, functions: Sequence[str | Primitive] | None) -> "Vocabulary":
        chosen = Programs(1, DEFAULT_FUNCTIONS if functions is None else functions).functions
        arithmetic = frozenset(each.name for each in chosen if each.is_built_in) & _ARITHMETIC
        # An exponent that varies is otherwise written with exp and log.
        apart = arithmetic - (set() if {"exp", "log"} <= {each.name for each in chosen} else {"pow"})
        return cls(arithmetic, tuple(each for each in chosen if each.arity and each.name not in apart))

    def named(self, name: str) -> Primitive | None:
        return next((each for each in self.functions if each.name == name and each.is_built_in), None)

    def narrowed(self, names: Sequence[str]) -> "Vocabulary":
        """With only these of the built-in functions that are there by default."""
        kept = (each for each in self.functions if each.name in (*names, "pow") or each.name not in DEFAULT_FUNCTIONS)
        return self._replace(functions=tuple(kept))

    def allows_power(self, power: float) -> bool:
        has = self.arithmetic
        if "pow" in has or power == 1:
            return True
        if power < 0:
            return bool(has & {"div", "inv"}) and self.allows_power(-power)
        if power % 1:
            return "sqrt" in has and (4 * power) % 1 == 0 and self.allows_power(2 * power)
        return "mul" in has or (power, True) in ((2, "square" in has), (3, "cube" in has))

    def allows(self, formula: Sum) -> bool:
        adds, multiplies = (bool(self.arithmetic & names) for names in ({"add", "sub"}, {"mul", "div"}))
        return all(
            (adds or len(terms) == 1)
            and (multiplies or len(term.factors) <= 1)
            and all(
                self.allows_power(power)
                and (not isinstance(base, Call) or base.function is None or base.function in self.functions)
                for base, power, _ in term.factors
            )
            for _, terms in sums(formula)
            for term in terms
        )
