"""Compiled searches, of which only the most recently used are kept.

A module's jitted function keeps all that it ever compiled. A search holds about 40 MB and 700 memory maps, and Linux
ends a process at 65,530 maps. So each search gets jitted functions of its own, which are freed with it.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

MOST_SEARCHES = 16


class Compiled:
    """The jitted functions of one algorithm on one problem."""

    def __init__(self) -> None:
        self._jitted: dict[Hashable, jax.stages.Wrapped] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles for itself."""
        return Compiled, ()

    def jit(self, function: Callable[..., Any], *statics: object, **compiler_options: object) -> jax.stages.Wrapped:
        """`function`, jitted, with `statics` as its first arguments."""
        key = (function, statics, *compiler_options.items())
        if key not in self._jitted:
            # JAX files compiled code under the function's identity, so it must be a new object.
            def own(*arguments: object) -> Any:
                return function(*statics, *arguments)

            own.__name__ = own.__qualname__ = function.__name__
            self._jitted[key] = jax.jit(own, compiler_options=compiler_options or None)
        return self._jitted[key]


@functools.lru_cache(maxsize=MOST_SEARCHES)
def compiled_under(*key: Hashable) -> Compiled:
    """What is kept under a key, which must hold all that could make its functions compile anew."""
    return Compiled()


def compiled_for(*trees: object) -> Compiled:
    """What is kept for pytrees of this structure and these shapes, such as an algorithm and a problem."""
    leaves, structure = jax.tree.flatten(trees)
    return compiled_under(structure, tuple((np.shape(leaf), jax.dtypes.result_type(leaf)) for leaf in leaves))
