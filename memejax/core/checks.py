"""Checks on users' settings. Traced values cannot be checked, and pass."""

import math
import numbers
from collections.abc import Collection
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from memejax.core.missing import unmasked


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: object) -> ModuleType:
    """`jax.numpy` if anything in them is traced, and otherwise NumPy, which compiles nothing."""
    return jnp if is_traced(*trees) else np


def require_size(name: str, value: object, least: int = 1) -> None:
    """A whole number that sets a shape. None stands for a default."""
    if value is not None and (not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_range(name: str, value: object, low: float = 0.0, high: float = math.inf) -> None:
    """A number in [low, high]. None stands for a default."""
    if value is not None and not is_traced(value) and not low <= unmasked(value) <= high:
        raise ValueError(f"{name} must lie in [{low:g}, {high:g}], not {value!r}")


def require_one_of(name: str, value: object, options: Collection[Any]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def require_instance(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be an instance such as {example}, not {value!r}")
