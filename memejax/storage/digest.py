"""A hash of what an object holds, which is the same in another process."""

import contextlib
import functools
import hashlib
import os
import types
from typing import Any

import jax
import numpy as np

from memejax.core.mesh import to_host

_PLAIN = (bool, int, float, complex, str, bytes, np.generic, os.PathLike, types.NoneType)
_DEEPEST = 40


def digest(value: object, within: tuple[int, ...] = ()) -> str:
    """Of arrays, tables and plain objects by content, and of functions by their names and what they close over."""
    hasher = hashlib.blake2b(digest_size=16)
    if isinstance(value, jax.Array):
        value = to_host(
            jax.random.key_data(value) if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else value
        )
    if np.ma.isMaskedArray(value) and value.mask is not np.ma.nomask:
        value = [value.filled(), value.mask]
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        hasher.update(f"{value.dtype}{value.shape}".encode())
        hasher.update(np.ravel(value).view(np.uint8).data)
    elif isinstance(value, _PLAIN):
        hasher.update(f"{value!s}\0{isinstance(value, str)}".encode(errors="backslashreplace"))
    elif id(value) not in within and len(within) < _DEEPEST:
        inside = (*within, id(value))
        for part in _parts(value):
            hasher.update(digest(part, inside).encode())
    return hasher.hexdigest()


def _parts(node: Any) -> Any:
    if isinstance(node, dict):
        return [part for pair in sorted(node.items(), key=lambda pair: str(pair[0])) for part in pair]
    if isinstance(node, list | tuple):
        return node
    if isinstance(node, set | frozenset):
        return sorted(map(digest, node))
    if isinstance(node, np.ndarray):
        return [node.shape, *node.ravel()]
    if isinstance(node, functools.partial):
        return [node.func, node.args, node.keywords]
    if isinstance(node, types.MethodType):
        return [node.__func__, node.__self__]
    if isinstance(node, types.FunctionType):
        return [node.__qualname__, node.__defaults__, *_closed_over(node)]
    if isinstance(node, type | types.ModuleType) or (callable(node) and hasattr(node, "__qualname__")):
        return [getattr(node, "__qualname__", node.__name__)]
    if hasattr(node, "__array__"):
        return [np.asarray(node), *(np.asarray(labels) for labels in getattr(node, "axes", ()))]
    slots = [getattr(node, name, None) for name in getattr(node, "__slots__", ())]
    # Loggers, locks and clients lead to the state of the whole process.
    if type(node).__module__.partition(".")[0] in ("logging", "threading", "multiprocessing", "distributed"):
        return [type(node).__qualname__]
    shown = None if hasattr(node, "__dict__") or " at 0x" in repr(node) else repr(node)
    return [type(node).__qualname__, getattr(node, "__dict__", None), *slots, shown]


def _closed_over(function: types.FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            contents.append(cell.cell_contents)
    return contents
