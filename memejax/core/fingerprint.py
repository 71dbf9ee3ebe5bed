"""Tell whether two traces are the same computation, so that compiled code is reused only when it is right."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal

_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")
_PRODUCTS = ("mul", "integer_pow", "pow", "square", "shift_left", "reduce_prod", "dot_general")


class Fingerprint:
    """A hashable summary of jaxprs. Whatever it cannot look inside is compared as it is, which at worst compiles."""

    def __init__(self) -> None:
        self.items: list[Hashable] = []
        # A custom derivative is a Python closure that the trace does not show.
        self.has_custom_rules = False
        self.has_loops = False
        self.has_float32 = False
        self.multiplies_integers = False
        # Callbacks that always run. One in a branch is most likely a library's way to raise an error.
        self.has_callbacks = False

    def add_jaxpr(self, jaxpr: Any) -> None:
        """Add the structure of a jaxpr, but not the values of its own constants."""
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        numbers: dict[Any, int] = {}

        def add_variables(variables: Any) -> None:
            self.items.append(len(variables))
            for variable in variables:
                self.items.append(variable.aval)
                if isinstance(variable, Literal):
                    self.add(np.asarray(variable.val))
                else:
                    self.items.append(numbers.setdefault(variable, len(numbers)))

        add_variables([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            self.items.append(equation.primitive)
            add_variables([*equation.invars, *equation.outvars])
            custom = equation.primitive.name in _CUSTOM_RULES
            self.has_custom_rules |= custom
            self._note(equation)
            had_callbacks = self.has_callbacks
            self.add(equation.params["call_jaxpr"] if custom else list(equation.params.items()))
            if equation.primitive.name == "cond":
                self.has_callbacks = had_callbacks
        add_variables(jaxpr.outvars)

    def _note(self, equation: JaxprEqn) -> None:
        name = equation.primitive.name
        dtypes = {str(getattr(variable.aval, "dtype", "")) for variable in equation.outvars}
        self.has_loops |= name in ("while", "scan")
        self.has_float32 |= "float32" in dtypes
        self.multiplies_integers |= name in _PRODUCTS and not dtypes.isdisjoint(("int32", "int64"))
        self.has_callbacks |= name in ("pure_callback", "io_callback")

    def add(self, item: object) -> None:
        if hasattr(item, "eqns"):
            self.add_jaxpr(item)
            self.add(list(getattr(item, "consts", ())))
        elif isinstance(item, list | tuple):
            self.items.append(len(item))
            for element in item:
                self.add(element)
        elif isinstance(item, jax.core.Tracer):
            self.items.append(object())
        elif isinstance(item, np.ndarray | jax.Array):
            is_key = jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(item) if is_key else item)
            self.items.append((array.shape, array.dtype, hashlib.blake2b(array.tobytes()).digest()))
        else:
            self.items.append(item if isinstance(item, Hashable) else object())


class Traced:
    """A function as it is now, with the values of whatever it reads. Two are equal if they compute the same."""

    def __init__(self, function: Callable[..., Any], numbers: list[jax.ShapeDtypeStruct]) -> None:
        self._closed = jax.make_jaxpr(lambda *each: function(*each))(*numbers)
        fingerprint = Fingerprint()
        fingerprint.add(self._closed)
        self.numbers = numbers
        self._identity = (*fingerprint.items, function if fingerprint.has_custom_rules else None)

    def __call__(self, *numbers: Array) -> Array:
        return jax.core.eval_jaxpr(self._closed.jaxpr, self._closed.consts, *numbers)[0]

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._identity == other._identity
