"""What a state has learned, as arrays under public names. That, and not the state itself, is what lasts."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.core.checks import namespace
from memejax.core.pytree import Struct, Unit, learned
from memejax.spaces.space import Values
from memejax.spaces.values import Scales

type Export = dict[str, Values]


class Units(NamedTuple):
    """What turns coordinates and scores into the user's numbers."""

    scales: Scales
    sign: float


class Learned(Struct):
    """Stands in for a search whose stored state no longer fits its class. The next step starts from this export."""

    arrays: Export = learned("")


def export_of(tree: object, units: Units | None = None) -> Export:
    """The learned arrays of a state. Without `units` they stay as they are, in coordinates."""
    found = {}

    def note(name: str, leaf: Values, unit: Unit | None, units: Units | None) -> Values:
        found[name] = leaf if units is None else _in_user_units(leaf, unit, units)
        return leaf

    _mapped(note, tree, "", None, units)
    return found


def filled_from[Tree](export: Mapping[str, Values], fresh: Tree, units: Units | None = None) -> Tree:
    """A fresh state with the arrays of an export in its learned fields. Any further arrays are ignored."""

    def fill(name: str, leaf: Values, unit: Unit | None, units: Units | None) -> Values:
        if name not in export or np.shape(export[name]) != np.shape(leaf):
            found = f"has the shape {np.shape(export[name])}" if name in export else "is missing"
            raise ValueError(f"{name!r} {found} in the export, where this search needs the shape {np.shape(leaf)}")
        xp = namespace(export[name], units)
        array = xp.asarray(export[name])
        array = array if units is None else _in_coordinates(array, unit, units)
        if unit in ("value", "violation"):
            array = xp.minimum(array, np.finfo(leaf.dtype).max)
        return array.astype(leaf.dtype)

    return _mapped(fill, fresh, "", None, units)


def _in_user_units(leaf: Values, unit: Unit | None, units: Units) -> Values:
    xp = namespace(leaf, units)
    array = xp.asarray(leaf)
    if unit in ("value", "violation"):
        # The largest float marks a failed point, and would be an ordinary number in another precision.
        array = xp.where(array >= np.finfo(array.dtype).max, np.inf, array)
        return units.sign * array if unit == "value" else array
    if unit in ("point", "length"):
        return units.scales.to_values(array, is_length=unit == "length")
    return array


def _in_coordinates(array: Values, unit: Unit | None, units: Units) -> Values:
    if unit in ("point", "length"):
        return units.scales.to_coordinates(array, is_length=unit == "length")
    return units.sign * array if unit == "value" else array


type _Change = Callable[[str, Values, Unit | None, Units | None], Values]


def _mapped[Tree](change: _Change, tree: Tree, prefix: str, unit: Unit | None, units: Units | None) -> Tree:
    """The tree with `change` applied to each learned array."""

    def visit(path: tuple[object, ...], node: Any) -> object:
        name = _joined(prefix, jax.tree_util.keystr(path, simple=True, separator="."))
        if not isinstance(node, Struct):
            return change(name, node, unit, units)
        result = copy.copy(node)
        own_units = units
        for field in _learned_fields(node):
            own_unit = field.metadata.get("unit")
            own_name = _joined(name, field.metadata.get("name", field.name))
            part = _mapped(change, getattr(node, field.name), own_name, own_unit, own_units)
            result._set(**{field.name: part})
            if own_unit == "variables" and own_units is not None:
                own_units = own_units._replace(scales=own_units.scales.subset(part))
        return result

    return jax.tree.map_with_path(visit, tree, is_leaf=lambda node: isinstance(node, Struct))


def _learned_fields(node: Struct) -> list[dataclasses.Field]:
    """The marked fields. A class that marks none, as a user's may not, has learned all that it traces."""
    fields = dataclasses.fields(node)  # type: ignore[arg-type]
    marked = [field for field in fields if "name" in field.metadata]
    return marked or [field for field in fields if not field.metadata.get("static")]


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name
