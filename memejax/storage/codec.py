"""Python values as JSON and back, without pickle. Decoding imports nothing and calls no code that a file names."""

import base64
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from memejax.core.pytree import Struct
from memejax.programs import BUILT_IN, Primitive, Programs
from memejax.spaces.choice import Options
from memejax.spaces.space import Space
from memejax.storage.digest import digest


class Opaque(Exception):
    """A value that only its owner can supply, such as a function."""


def class_name(kind: type) -> str:
    """Our own classes go by their bare names, so that they may move between modules."""
    return kind.__name__ if kind.__module__.startswith("memejax.") else f"{kind.__module__}:{kind.__qualname__}"


def _subclasses(kind: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(kind)
    for each in children:
        yield each
        yield from _subclasses(each)


def class_named(name: str, base: type) -> Any:
    """Among the classes already defined. Of two with one name, as after a notebook's cell is run again, the later."""
    namesakes = (kind for kind in _subclasses(base) if name.endswith(kind.__name__))
    found = [kind for kind in namesakes if kind.__module__ in sys.modules and class_name(kind) == name]
    if not found:
        raise Opaque(f"the class {name}, which is not defined")
    return found[-1]


def encode(value: object) -> Any:
    """JSON for a value. What cannot be stored becomes a marker with its type's name."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array) and getattr(value.dtype, "kind", "") in set("biufU"):
        return {"array": np.ravel(value).tolist(), "shape": list(value.shape), "dtype": value.dtype.str}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if type(value) is list:
        return [encode(each) for each in value]
    if type(value) is tuple:
        return {"tuple": encode(list(value))}
    if type(value) is dict:
        return {"dict": encode([[key, each] for key, each in value.items()])}
    if isinstance(value, jax.tree_util.PyTreeDef):
        return {"structure": encode(value.unflatten([0] * value.num_leaves))}
    if isinstance(value, Options):
        return {"options": encode(list(value.items))}
    if isinstance(value, Primitive) and value.is_built_in:
        return {"primitive": value.name}
    if isinstance(value, Programs):
        return {"programs": {name: encode(getattr(value, name)) for name in value.__dataclass_fields__}}
    if isinstance(value, Struct):
        return {"struct": class_name(type(value)), "fields": {name: encode(own) for name, own in vars(value).items()}}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"record": class_name(type(value)), "items": encode(list(value))}
    return {"opaque": type(value).__name__} | (
        {"digest": digest(value)} if callable(value) or isinstance(value, Space) else {}
    )


def decode(data: object) -> Any:
    """The value that `encode` was given. Raises `Opaque` if any part of it was not stored."""
    match data:
        case list():
            return [decode(each) for each in data]
        case {"array": numbers, "shape": shape, "dtype": dtype}:
            return np.array(numbers, dtype).reshape(shape)[()]
        case {"bytes": text}:
            return base64.b64decode(text)
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"structure": example}:
            return jax.tree.structure(decode(example))
        case {"options": items}:
            return Options(decode(items))
        case {"primitive": name}:
            return BUILT_IN[name]
        case {"programs": fields}:
            settings = {name: decode(own) for name, own in fields.items()}
            settings["functions"] = [each.name for each in settings["functions"]]
            return Programs(**settings)
        case {"struct": name, "fields": fields}:
            kind = class_named(name, Struct)
            declared = dataclasses.fields(kind)
            required = {field.name for field in declared if field.default is dataclasses.MISSING}
            if not required <= fields.keys() <= {field.name for field in declared}:
                raise Opaque(f"a {name} with other fields than it has now")
            node = object.__new__(kind)
            vars(node).update({field: decode(own) for field, own in fields.items()})
            return node
        case {"record": name, "items": items}:
            return tuple.__new__(class_named(name, tuple), decode(items))
        case {"opaque": name}:
            raise Opaque(f"a {name}")
    return data


def without_opaque(data: object) -> Any:
    """The encoded value with None for each part that was not stored."""
    if isinstance(data, dict):
        return None if "opaque" in data else {key: without_opaque(own) for key, own in data.items()}
    return [without_opaque(own) for own in data] if isinstance(data, list) else data


def agrees(old: object, new: object) -> bool:
    """Whether two encoded values are equal, but for fields that only one of two releases has."""
    if isinstance(old, dict) and isinstance(new, dict):
        shared = old.keys() & new.keys()
        return (bool(shared) or old == new) and all(agrees(old[key], new[key]) for key in shared)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(agrees, old, new))
    return old == new or (old != old and new != new)
