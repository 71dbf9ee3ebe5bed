"""The table of functions that programs are made of. It feeds the interpreter, the text form and SymPy."""

import dataclasses
import importlib
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from memejax.core.checks import require_size
from memejax.core.fingerprint import Traced
from memejax.programs import elementary

if TYPE_CHECKING:
    from sympy import Expr


@dataclasses.dataclass(frozen=True)
class Primitive:
    """A function that programs may use.

    Args:
        name: A Python identifier. Its text form is `name(a, b)`.
        arity: How many arguments it takes; 0 or more.
        function: JAX code for one number from `arity` numbers.
        sympy: The same on SymPy expressions. If left out, it becomes an undefined SymPy function of that name.
        sign: For built-ins, the operator that it is written with.
        quick: For built-ins, a faster form for a whole float32 row on a CPU, like those in `elementary.QUICK`.

    Example:
        >>> import memejax as mj
        >>> mean = mj.Primitive("mean", 2, lambda a, b: (a + b) / 2)
        >>> space = mj.Programs(["x"], ["add", mean])
        >>> float(space.evaluate(space.parse("mean(x, 4)"), [2.0]))
        3.0
    """

    name: str
    arity: int
    function: Callable[..., Any] = dataclasses.field(repr=False)
    sympy: Callable[..., "Expr"] | None = dataclasses.field(default=None, repr=False)
    sign: str | None = dataclasses.field(default=None, repr=False)
    quick: Callable[..., Array] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise ValueError(f"a primitive's name must be an identifier, not {self.name!r}")
        require_size(f"the arity of {self.name}", self.arity, 0)
        if not callable(self.function):
            raise TypeError(f"the function of {self.name} must be callable, not {self.function!r}")

    @property
    def is_built_in(self) -> bool:
        return BUILT_IN.get(self.name) is self

    def traced(self, dtype: DTypeLike) -> "Primitive":
        """The function as it is now, so that compiled code is not reused after a global that it reads has changed."""
        if self.is_built_in:
            return self
        return Primitive(self.name, self.arity, Traced(self.function, [jax.ShapeDtypeStruct((), dtype)] * self.arity))

    def require_derivative(self) -> None:
        """Raise if a `traced` primitive has no derivative. The interpreter would find out only when it is compiled."""
        if isinstance(self.function, Traced) and self.arity:
            try:
                gradient = jax.grad(lambda *numbers: 1.0 * self.function(*numbers), tuple(range(self.arity)))
                jax.eval_shape(gradient, *self.function.numbers)
            except (ValueError, TypeError, NotImplementedError) as error:
                raise NotImplementedError(f"JAX has no reverse derivative of {self.name}") from error

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """A built-in is pickled by its name."""
        return (_built_in, (self.name,)) if self.is_built_in else super().__reduce_ex__(protocol)

    def check(self) -> None:
        """Raise now, and not from inside the interpreter, if the function does not fit its arity."""
        try:
            shape = jax.eval_shape(lambda *numbers: jnp.asarray(self.function(*numbers)), *[0.0] * self.arity).shape
        except TypeError as error:
            raise TypeError(f"JAX cannot call {self.name} on {self.arity} numbers: {error}") from error
        if shape != ():
            raise ValueError(f"{self.name} must return one number, not an array of shape {shape}")


def _built_in(name: str) -> Primitive:
    return BUILT_IN[name]


def _sympy(name: str, *after: int) -> Callable[..., "Expr"]:
    """A SymPy function, which is not imported until it is called."""
    return lambda *arguments: getattr(importlib.import_module("sympy"), name)(*arguments, *after)


# 1 for a positive number, and otherwise 0.
_truth = _sympy("Heaviside", 0)
_at_least_zero = _sympy("Heaviside", 1)
_equal = _sympy("Eq")
_piecewise = _sympy("Piecewise")


def _test(holds: Callable[..., Array]) -> Callable[..., Array]:
    """A condition as 1 or 0. It is undefined where an argument is."""

    def function(*numbers: Array) -> Array:
        is_undefined = jnp.isnan(numbers[0]) | jnp.isnan(numbers[-1])
        return jnp.where(is_undefined, jnp.nan, holds(*numbers).astype(numbers[0].dtype))

    return function


def _choose(condition: Array, yes: Array, no: Array) -> Array:
    return jnp.where(condition > 0, yes, jnp.where(condition <= 0, no, jnp.nan))


def _protected_division(a: Array, b: Array) -> Array:
    return jnp.where(b == 0, 1, a / jnp.where(b == 0, 1, b))


def _magnitude(a: Array) -> Array:
    return jnp.where(a == 0, 1, jnp.abs(a))


def _unless_zero(tested: "Expr", instead: int, otherwise: "Expr") -> "Expr":
    return _piecewise((instead, _equal(tested, 0)), (otherwise, True))


_TABLE = (
    Primitive("add", 2, operator.add, operator.add, "+"),
    Primitive("sub", 2, operator.sub, operator.sub, "-"),
    Primitive("mul", 2, operator.mul, operator.mul, "*"),
    Primitive("div", 2, operator.truediv, operator.truediv, "/"),
    Primitive("pow", 2, jnp.power, operator.pow, "**"),
    Primitive("neg", 1, operator.neg, operator.neg, "-"),
    Primitive("inv", 1, lambda a: 1 / a, lambda a: 1 / a, "1 /"),
    Primitive("square", 1, lambda a: a * a, lambda a: a**2, "**2"),
    Primitive("cube", 1, lambda a: a * a * a, lambda a: a**3, "**3"),
    Primitive("sqrt", 1, jnp.sqrt, _sympy("sqrt")),
    Primitive("cbrt", 1, jnp.cbrt, lambda a: _sympy("sign")(a) * _sympy("cbrt")(abs(a))),
    *(
        Primitive(name, 1, getattr(jnp, name), _sympy(name), quick=elementary.QUICK[name])
        for name in ("exp", "log", "sin", "cos")
    ),
    *(Primitive(name, 1, getattr(jnp, name), _sympy(name)) for name in ("tan", "asin", "acos", "atan", "tanh")),
    Primitive("abs", 1, jnp.abs, abs),
    Primitive("min", 2, jnp.minimum, _sympy("Min")),
    Primitive("max", 2, jnp.maximum, _sympy("Max")),
    Primitive("lt", 2, _test(operator.lt), lambda a, b: _truth(b - a), "<"),
    Primitive("le", 2, _test(operator.le), lambda a, b: _at_least_zero(b - a), "<="),
    Primitive("gt", 2, _test(operator.gt), lambda a, b: _truth(a - b), ">"),
    Primitive("ge", 2, _test(operator.ge), lambda a, b: _at_least_zero(a - b), ">="),
    Primitive("eq", 2, _test(operator.eq), lambda a, b: 1 - _truth(abs(a - b)), "=="),
    Primitive("not", 1, _test(lambda a: a <= 0), lambda a: 1 - _truth(a)),
    Primitive("and", 2, _test(lambda a, b: (a > 0) & (b > 0)), lambda a, b: _truth(a) * _truth(b)),
    Primitive("or", 2, _test(lambda a, b: (a > 0) | (b > 0)), lambda a, b: _truth(_truth(a) + _truth(b))),
    Primitive("nand", 2, _test(lambda a, b: (a <= 0) | (b <= 0)), lambda a, b: 1 - _truth(a) * _truth(b)),
    Primitive("nor", 2, _test(lambda a, b: (a <= 0) & (b <= 0)), lambda a, b: 1 - _truth(_truth(a) + _truth(b))),
    Primitive("xor", 2, _test(lambda a, b: (a > 0) != (b > 0)), lambda a, b: abs(_truth(a) - _truth(b))),
    Primitive("if", 3, _choose, lambda condition, yes, no: _piecewise((yes, condition > 0), (no, True))),
    Primitive("pdiv", 2, _protected_division, lambda a, b: _unless_zero(b, 1, a / b)),
    Primitive(
        "rlog",
        1,
        lambda a: jnp.log(_magnitude(a)),
        lambda a: _unless_zero(a, 0, _sympy("log")(abs(a))),
        quick=lambda row, is_small: elementary.log(_magnitude(row())),
    ),
    Primitive("psqrt", 1, lambda a: jnp.sqrt(jnp.abs(a)), lambda a: _sympy("sqrt")(abs(a))),
)
# The functions that `mj.Programs` takes by name.
BUILT_IN = {primitive.name: primitive for primitive in _TABLE}
# The variants that are defined everywhere, which `protected=True` chooses.
PROTECTED = {"div": "pdiv", "log": "rlog", "sqrt": "psqrt"}
