"""What the user's choice of functions allows."""

from collections.abc import Sequence
from typing import NamedTuple

from memejax.programs import Primitive, Programs
from memejax.symbolic.formulas.formula import Call, Factor, Sum, sums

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
        arithmetic = frozenset(function.name for function in chosen if function.is_built_in) & _ARITHMETIC
        # An exponent that varies is written with exp and log. Without those, `pow` must stay a function.
        has_exp_and_log = {"exp", "log"} <= {function.name for function in chosen}
        implicit = arithmetic if has_exp_and_log else arithmetic - {"pow"}
        called = tuple(function for function in chosen if function.arity and function.name not in implicit)
        return cls(arithmetic, called)

    def named(self, name: str) -> Primitive | None:
        """The built-in function of that name, if it is allowed."""
        return next((each for each in self.functions if each.name == name and each.is_built_in), None)

    def narrowed(self, names: Sequence[str]) -> "Vocabulary":
        """With only these of the built-in functions that are there by default."""
        kept = (each for each in self.functions if each.name in (*names, "pow") or each.name not in DEFAULT_FUNCTIONS)
        return self._replace(functions=tuple(kept))

    def allows_power(self, power: float) -> bool:
        """Whether the allowed arithmetic can write this power."""
        names = self.arithmetic
        if "pow" in names or power == 1:
            return True
        if power < 0:
            return bool(names & {"div", "inv"}) and self.allows_power(-power)
        if power % 1:
            return "sqrt" in names and (4 * power) % 1 == 0 and self.allows_power(2 * power)
        return "mul" in names or (power == 2 and "square" in names) or (power == 3 and "cube" in names)

    def _allows_factor(self, factor: Factor) -> bool:
        function = factor.base.function if isinstance(factor.base, Call) else None
        return self.allows_power(factor.power) and (function is None or function in self.functions)

    def allows(self, formula: Sum) -> bool:
        can_add = bool(self.arithmetic & {"add", "sub"})
        can_multiply = bool(self.arithmetic & {"mul", "div"})
        return all(
            (can_add or len(terms) == 1)
            and (can_multiply or len(term.factors) <= 1)
            and all(map(self._allows_factor, term.factors))
            for _, terms in sums(formula)
            for term in terms
        )
