"""Compiled searches, of which only the most recently used are kept.

A module's jitted function keeps all that it ever compiled. A search holds about 40 MB and 700 memory maps, and Linux
ends a process at 65,530 maps. So each search gets jitted functions of its own, which are freed with it.
"""

import functools
import os
from collections.abc import Callable, Hashable
from typing import Any

import jax

from memejax.core import code_cache
from memejax.core.executable import Executable, jax_settings
from memejax.core.packing import Leaf

MOST_SEARCHES = 16
# XLA compiles a small loop a second time, as one kernel, unless it has these options.
LOOPS_AS_THEY_ARE: dict[str, Any] = {"xla_disable_hlo_passes": "small-while-loop-hoisting"}
# Options that save a third of the time, for code that has little to compute.
UNOPTIMISED: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_disable_hlo_passes": "small-while-loop-hoisting,tree_reduction_rewriter,cpu-parallel-task-assigner",
}
# The default level unrolls loops, which can take four times as long to compile and runs no faster.
OPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 2}


def _jitted_anew(
    function: Callable[..., Any], name: str, statics: tuple[object, ...], compiler_options: dict[str, object]
) -> jax.stages.Wrapped:
    """JAX files compiled code under the function's identity, so it must be a new object."""

    def own(*arguments: object) -> Any:
        return function(*statics, *arguments)

    own.__name__ = own.__qualname__ = name
    return jax.jit(own, compiler_options=compiler_options or None)


class Compiled:
    """The jitted functions of one algorithm on one problem."""

    def __init__(self, key: tuple[Hashable, ...]) -> None:
        self._key = key
        self._jitted: dict[Hashable, jax.stages.Wrapped] = {}
        self._executables: dict[Hashable, Executable] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles for itself."""
        return compiled_under, self._key

    def jit(self, function: Callable[..., Any], *statics: object, **compiler_options: object) -> jax.stages.Wrapped:
        """`function`, jitted, with `statics` as its first arguments."""
        key = (function, statics, *compiler_options.items())
        if key not in self._jitted:
            self._jitted[key] = _jitted_anew(function, function.__name__, statics, compiler_options)
        return self._jitted[key]

    @functools.cached_property
    def _digest(self) -> str | None:
        return code_cache.digest_of((code_cache.environment(), self._key))

    def executable(
        self, function: Callable[..., Any], *statics: object, keep: bool = True, **compiler_options: object
    ) -> Executable:
        """The same for the host's CPU. The key and `statics` must settle the shapes of its arguments.

        Args:
            keep: Whether it may be kept on disk. One that refers to a user's class or function never is.
        """
        key = (function, statics, *compiler_options.items())
        if key not in self._executables:
            name = code_cache.digest_of((self._digest, key)) if keep and self._digest else None
            # Code that comes out of JAX's own cache loses its kernels when it is stored again. No entry there has
            # this label, so what is to be stored is always compiled.
            label = function.__name__ if name is None else f"{function.__name__}_{os.urandom(8).hex()}"
            self._executables[key] = Executable(_jitted_anew(function, label, statics, compiler_options), name)
        return self._executables[key]


@functools.lru_cache(maxsize=MOST_SEARCHES)
def compiled_under(*key: Hashable) -> Compiled:
    """What is kept under a key, which must hold all that could make its functions compile anew."""
    return Compiled(key)


def compiled_for(*trees: object) -> Compiled:
    """What is kept for pytrees of this structure and these shapes, such as an algorithm and a problem."""
    leaves, structure = jax.tree.flatten(trees)
    return compiled_under(structure, tuple(map(Leaf.of, leaves)))


def executables_for(*trees: object) -> Compiled:
    """The same for `executable`, which unlike a jitted function does not follow JAX's settings by itself."""
    leaves, structure = jax.tree.flatten(trees)
    return compiled_under(structure, tuple(map(Leaf.of, leaves)), jax_settings())
