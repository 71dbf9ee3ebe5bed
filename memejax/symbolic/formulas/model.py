"""What a fit leaves: the front of formulas, and its form as JSON."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from memejax.programs import BUILT_IN, Primitive
from memejax.storage.files import local_path, write_atomically
from memejax.symbolic.formulas.formula import Call, Factor, Sum, Term, calls, evaluate, sums
from memejax.symbolic.formulas.writing import to_text

FORMAT = 1
_KIND = "memejax formula"
_ROWS_AT_ONCE = 2**14


class Entry(NamedTuple):
    """A formula of the front, the nodes of its SymPy expression, and its mean loss on all rows."""

    formula: Sum
    size: int
    loss: float


def predict(formula: Sum, X: np.ndarray) -> np.ndarray:
    """The values on [rows, columns], in float64. They are NaN or infinite where the formula is undefined."""
    result = np.empty(len(X))
    with np.errstate(all="ignore"):
        for start in range(0, len(X), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            result[rows] = evaluate(formula, X[rows].T)
    return result


def to_json(formula: Sum) -> list[dict[str, object]]:
    """Saved models, checkpoints and pickles all hold formulas in this form, so its keys must never change."""

    def factor_json(factor: Factor) -> dict[str, object]:
        base: dict[str, object]
        if isinstance(factor.base, Call):
            arguments = [to_json(argument) for argument in factor.base.arguments]
            base = {"function": factor.base.name or None, "arguments": arguments}
        else:
            base = {"variable": factor.base}
        return base | {"power": factor.power, "fitted": factor.free}

    return [
        {"coefficient": term.coefficient, "fitted": term.free, "factors": list(map(factor_json, term.factors))}
        for term in formula
    ]


def from_json(terms: list[dict[str, Any]], num_variables: int, functions: Mapping[str, Primitive]) -> Sum:
    """The inverse of `to_json`. It checks each part, since the file may have been edited."""

    def read_number(value: float | str) -> float:
        if isinstance(value, str) or not math.isfinite(value):
            raise ValueError(f"{value!r} is not a finite number")
        return float(value)

    def read_base(factor: dict[str, Any]) -> int | Call:
        if "variable" in factor:
            return range(num_variables).index(factor["variable"])
        name = factor["function"]
        if name is not None and name not in functions:
            raise ValueError(f"it uses the function {name!r}, which must be given as an mj.Primitive")
        function = functions.get(name)
        if len(factor["arguments"]) != (1 if function is None else function.arity):
            raise ValueError(f"{name} has the wrong number of arguments")
        return Call(function, tuple(from_json(argument, num_variables, functions) for argument in factor["arguments"]))

    def read_factor(factor: dict[str, Any]) -> Factor:
        return Factor(read_base(factor), read_number(factor["power"]), bool(factor["fitted"]))

    def read_term(term: dict[str, Any]) -> Term:
        factors = tuple(map(read_factor, term["factors"]))
        return Term(read_number(term["coefficient"]), factors, bool(term["fitted"]))

    if not terms:
        raise ValueError("a sum has no terms")
    return tuple(map(read_term, terms))


@dataclasses.dataclass(frozen=True)
class Model:
    """`front` runs from the smallest formula to the most exact, and `chosen` is the place of the default."""

    variables: tuple[str, ...]
    front: tuple[Entry, ...]
    chosen: int
    target: str | None = None

    def formula(self, index: int | None = None) -> Sum:
        if index is not None and not -len(self.front) <= index < len(self.front):
            raise IndexError(f"the front has {len(self.front)} formulas, numbered from 0, so there is no {index}")
        return self.front[self.chosen if index is None else index].formula

    def columns_used(self, index: int | None = None) -> list[int]:
        factors = (factor for _, terms in sums(self.formula(index)) for term in terms for factor in term.factors)
        return sorted({factor.base for factor in factors if isinstance(factor.base, int)})

    def text(self, index: int | None = None) -> str:
        return to_text(self.formula(index), self.variables)

    def custom_functions(self) -> list[Primitive]:
        """The user's own functions that the formulas call. JSON holds only their names."""
        bases = (factor.base for entry in self.front for factor in calls(entry.formula))
        functions = (base.function for base in bases if isinstance(base, Call))
        return list({each.name: each for each in functions if each is not None and not each.is_built_in}.values())

    def to_json(self, **extra: object) -> dict[str, object]:
        front = [
            {"formula": self.text(index), "size": entry.size, "loss": entry.loss, "terms": to_json(entry.formula)}
            for index, entry in enumerate(self.front)
        ]
        return {
            "kind": _KIND,
            "format": FORMAT,
            "formula": self.text(),
            "target": self.target,
            "variables": self.variables,
            "chosen": self.chosen,
            **extra,
            "front": front,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], functions: Sequence[str | Primitive] | None) -> Self:
        """`functions` must hold any `Primitive` of the user's own that the formulas call."""
        if saved["kind"] != _KIND:
            raise ValueError(f"its kind is {saved['kind']!r}")
        if saved["format"] != FORMAT:
            raise ValueError(f"it has format version {saved['format']!r}, and this memejax reads version {FORMAT}")
        known = BUILT_IN | {function.name: function for function in functions or () if not isinstance(function, str)}
        variables = tuple(map(str, saved["variables"]))
        front = tuple(
            Entry(from_json(entry["terms"], len(variables), known), int(entry["size"]), float(entry["loss"]))
            for entry in saved["front"]
        )
        chosen = range(len(front)).index(saved["chosen"])
        return cls(variables=variables, front=front, chosen=chosen, target=saved["target"])

    def save(self, path: str | os.PathLike, **extra: object) -> None:
        write_atomically(local_path(path), json.dumps(self.to_json(**extra), indent=1) + "\n")

    @classmethod
    def load(
        cls, path: str | os.PathLike, functions: Sequence[str | Primitive] | None = None
    ) -> tuple[Self, dict[str, object]]:
        """The model, and all that the file holds."""
        try:
            saved = json.loads(local_path(path).read_bytes())
            return cls.from_json(saved, functions), saved
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {path} as a saved memejax model: {reason}") from None
