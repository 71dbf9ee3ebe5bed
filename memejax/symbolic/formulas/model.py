"""What a fit leaves: the front of formulas, and its form as JSON."""

import dataclasses
import json
import math
import os
from typing import Any, NamedTuple

import numpy as np

from memejax.programs import BUILT_IN
from memejax.storage.files import local_path, write_atomically
from memejax.symbolic.formulas.formula import Call, Factor, Sum, Term, evaluate, sums
from memejax.symbolic.formulas.writing import to_text

FORMAT = 1
_KIND = "memejax formula"
_ROWS_AT_ONCE = 2**14


class Entry(NamedTuple):
    formula: Sum
    size: int
    loss: float


def predict(formula: Sum, X: np.ndarray) -> np.ndarray:
    """In float64. It is NaN or infinite where the formula is undefined."""
    result = np.empty(len(X))
    with np.errstate(all="ignore"):
        for start in range(0, len(X), _ROWS_AT_ONCE):
            result[start : start + _ROWS_AT_ONCE] = evaluate(formula, X[start : start + _ROWS_AT_ONCE].T)
    return result


def to_json(formula: Sum) -> list[Any]:
    def factor(base: int | Call, power: float, free: bool) -> dict[str, Any]:
        own: dict[str, Any] = {"variable": base}
        if isinstance(base, Call):
            own = {"function": base.name or None, "arguments": [to_json(each) for each in base.arguments]}
        return own | {"power": power, "fitted": free}

    return [
        {"coefficient": c, "fitted": free, "factors": [factor(*each) for each in factors]}
        for c, factors, free in formula
    ]


def from_json(terms: list[Any], variables: int, functions: dict[str, Any]) -> Sum:
    def number(value: Any) -> float:
        if isinstance(value, str) or not math.isfinite(value):
            raise ValueError(f"{value!r} is not a finite number")
        return float(value)

    def base(own: dict[str, Any]) -> int | Call:
        if "variable" in own:
            return range(variables).index(own["variable"])
        if own["function"] is not None and own["function"] not in functions:
            raise ValueError(f"it uses the function {own['function']!r}, which must be given as an mj.Primitive")
        function = functions.get(own["function"])
        if len(own["arguments"]) != (1 if function is None else function.arity):
            raise ValueError(f"{own['function']} has the wrong number of arguments")
        return Call(function, tuple(from_json(each, variables, functions) for each in own["arguments"]))

    def term(own: dict[str, Any]) -> Term:
        factors = tuple(Factor(base(each), number(each["power"]), bool(each["fitted"])) for each in own["factors"])
        return Term(number(own["coefficient"]), factors, bool(own["fitted"]))

    if not terms:
        raise ValueError("a sum has no terms")
    return tuple(map(term, terms))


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

    def save(self, path: str | os.PathLike, **extra: Any) -> None:
        front = [
            {"formula": self.text(index), "size": size, "loss": loss, "terms": to_json(formula)}
            for index, (formula, size, loss) in enumerate(self.front)
        ]
        head = {"kind": _KIND, "format": FORMAT, "formula": self.text(), "target": self.target}
        body = {"variables": self.variables, "chosen": self.chosen, **extra, "front": front}
        write_atomically(local_path(path), json.dumps(head | body, indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike, functions: Any = ()) -> tuple["Model", dict[str, Any]]:
        """The model, and all that the file holds. `functions` are any `Primitive`s of the user's own."""
        try:
            saved = json.loads(local_path(path).read_bytes())
            if saved["kind"] != _KIND:
                raise ValueError(f"its kind is {saved['kind']!r}")
            if saved["format"] != FORMAT:
                raise ValueError(f"it has format version {saved['format']!r}, and this memejax reads version {FORMAT}")
            known = BUILT_IN | {each.name: each for each in functions or () if not isinstance(each, str)}
            variables = tuple(map(str, saved["variables"]))
            front = tuple(
                Entry(from_json(own["terms"], len(variables), known), int(own["size"]), float(own["loss"]))
                for own in saved["front"]
            )
            return cls(variables, front, range(len(front)).index(saved["chosen"]), saved["target"]), saved
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {path} as a saved memejax model: {reason}") from None
