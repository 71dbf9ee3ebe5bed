"""An objective's `aux` as JSON and back. Unlike pickle, it never imports or calls what a file names."""

__lazy_modules__ = ["pandas"]

import base64
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import sys
import types
import uuid
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.lib import format as npy

from memejax.storage import codec
from memejax.storage.codec import Opaque

# Types that `str` gives in full, each with what reads that text.
_TEXTS: dict[type, Any] = {
    complex: complex,
    decimal.Decimal: decimal.Decimal,
    fractions.Fraction: fractions.Fraction,
    uuid.UUID: uuid.UUID,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    type(pathlib.Path()): pathlib.Path,
    pathlib.PurePosixPath: pathlib.PurePosixPath,
    pathlib.PureWindowsPath: pathlib.PureWindowsPath,
}
_READERS = {kind.__name__: read for kind, read in _TEXTS.items()} | dict.fromkeys(
    ("PosixPath", "WindowsPath"), pathlib.Path
)
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset, bytearray)}


def encode(value: Any) -> Any:
    """JSON for a value. Raises `TypeError` if any part of it cannot be stored."""
    kind = type(value)
    if kind is list:
        return [encode(each) for each in value]
    if kind in _TEXTS:
        return {"text": str(value), "type": kind.__name__}
    if kind in _COLLECTIONS.values():
        return {"collection": encode(list(value)), "type": kind.__name__}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _encode_array(value)
    if kind is range:
        return {"range": [value.start, value.stop, value.step]}
    if kind is datetime.timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if kind is types.SimpleNamespace:
        return {"namespace": encode(vars(value))}
    if kind.__module__.partition(".")[0] == "pandas":
        return _encode_pandas(value)
    if isinstance(value, dict):
        pairs = encode([[key, each] for key, each in value.items()])
        return {"mapping": pairs, "class": None if kind is dict else codec.class_name(kind)}
    if isinstance(value, enum.Enum):
        return {"member": value.name, "class": codec.class_name(kind)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {"named": encode(value._asdict()), "class": codec.class_name(kind)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not kind.__module__.startswith("memejax."):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"dataclass": encode(fields | getattr(value, "__dict__", {})), "class": codec.class_name(kind)}
    encoded = codec.encode(value)
    if isinstance(encoded, dict) and codec.without_opaque(encoded) != encoded:
        raise TypeError(
            f"a checkpoint cannot store the {kind.__name__} in `aux`. Return numbers, text, paths, arrays, tables, or "
            "containers and dataclasses of them; or write it to a file and return the path"
        )
    return encoded


def _encode_array(value: object) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        return {"masked": encode([np.asarray(value.data), np.ma.getmaskarray(value), np.asarray(value.fill_value)])}
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return {"key": encode(jax.random.key_data(value)), "impl": str(jax.random.key_impl(value))}
    array = np.asarray(value)
    if array.dtype.hasobject:
        return {"objects": encode(array.ravel().tolist()), "shape": list(array.shape)}
    # NumPy's own descriptions do not cover bfloat16 and its kin.
    dtype = array.dtype.name if array.dtype.isbuiltin == 2 else npy.dtype_to_descr(array.dtype)
    data = base64.b64encode(array.tobytes()).decode()
    return {"data": data, "dtype": encode(dtype), "shape": None if isinstance(value, np.generic) else list(array.shape)}


def _encode_pandas(value: object) -> Any:
    if value is pd.NA or value is pd.NaT:
        return {"pandas": "NA" if value is pd.NA else "NaT", "parts": []}
    parts: list[Any]
    if isinstance(value, pd.DataFrame):
        kind = "frame"
        parts = [[column.array for _, column in value.items()], value.index, value.columns]
    elif isinstance(value, pd.Series):
        kind = "series"
        parts = [value.array, value.index, value.name]
    elif isinstance(value, pd.RangeIndex):
        kind = "range"
        parts = [value.start, value.stop, value.step, value.name]
    elif isinstance(value, pd.MultiIndex):
        kind = "levels"
        parts = [[value.get_level_values(level) for level in range(value.nlevels)], list(value.names)]
    elif isinstance(value, pd.Index):
        kind = "index"
        parts = [value.array, value.name, getattr(value, "freqstr", None)]
    elif isinstance(value, pd.Categorical):
        kind = "categorical"
        parts = [value.codes, value.categories, value.ordered]
    elif type(value) is pd.arrays.NumpyExtensionArray:
        return encode(np.asarray(value))
    elif isinstance(value, pd.api.extensions.ExtensionArray):
        kind = "array"
        parts = [list(value), str(value.dtype)]
    elif isinstance(value, pd.Timestamp):
        kind = "timestamp"
        parts = [value.to_datetime64(), value.tz and str(value.tz)]
    elif isinstance(value, pd.Timedelta):
        kind = "timedelta"
        parts = [value.to_timedelta64()]
    elif isinstance(value, pd.Period):
        kind = "period"
        parts = [value.ordinal, value.freqstr]
    elif isinstance(value, pd.Interval):
        kind = "interval"
        parts = [value.left, value.right, value.closed]
    else:
        raise TypeError(f"a checkpoint cannot store the {type(value).__name__} in `aux`")
    return {"pandas": kind, "parts": encode(parts)}


def _decode_pandas(kind: str, parts: list[Any]) -> Any:
    match kind, parts:
        case "frame", [arrays, index, columns]:
            series = {place: pd.Series(array, dtype=array.dtype) for place, array in enumerate(arrays)}
            return pd.DataFrame(series, index=pd.RangeIndex(len(index))).set_axis(index).set_axis(columns, axis=1)
        case "series", [array, index, name]:
            return pd.Series(array, index, array.dtype, name)
        case "range", [start, stop, step, name]:
            return pd.RangeIndex(start, stop, step, name=name)
        case "levels", [levels, names]:
            return pd.MultiIndex.from_arrays(levels, names=names)
        case "index", [array, name, frequency]:
            index = pd.Index(array, array.dtype, name=name, tupleize_cols=False)
            return index if frequency is None else type(index)(index, freq=frequency)
        case "categorical", [codes, categories, ordered]:
            return pd.Categorical.from_codes(codes, categories, ordered)
        case "array", [items, dtype]:
            return pd.array(items, dtype)
        case "timestamp", [instant, zone]:
            return pd.Timestamp(instant) if zone is None else pd.Timestamp(instant, tz="UTC").tz_convert(zone)
        case "timedelta", [length]:
            return pd.Timedelta(length)
        case "period", [ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case "interval", [left, right, closed]:
            return pd.Interval(left, right, closed)
    return pd.NA if kind == "NA" else pd.NaT


def _class_or_none(name: str | None, base: type) -> Any:
    if name is None:
        return None
    # Most stand at the top of a module, which spares a search through every class.
    module, _, own_name = name.partition(":")
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(own_name)
    try:
        return kind if isinstance(kind, type) and issubclass(kind, base) else codec.class_named(name, base)
    except Opaque:
        return None


def decode(data: object) -> Any:
    """The value that `encode` was given, with JAX's arrays as NumPy's.

    An object whose class is not defined in this process comes back with its contents, in a standard type.
    """
    match data:
        case list():
            return [decode(each) for each in data]
        case {"text": text, "type": name}:
            return _READERS[name](text)
        case {"collection": items, "type": name}:
            return _COLLECTIONS[name](decode(items))
        case {"data": text, "dtype": description, "shape": shape}:
            description = decode(description)
            dtype = jnp.dtype(description) if isinstance(description, str) else npy.descr_to_dtype(description)
            array = np.ndarray(shape or (), dtype, base64.b64decode(text)).copy()
            return array[()] if shape is None else array
        case {"objects": items, "shape": shape}:
            return np.fromiter(decode(items), object, len(items)).reshape(shape)
        case {"masked": parts}:
            numbers, mask, fill_value = decode(parts)
            return np.ma.array(numbers, mask=mask, fill_value=fill_value)
        case {"key": words, "impl": impl}:
            return jax.random.wrap_key_data(decode(words), impl=impl)
        case {"range": limits}:
            return range(*limits)
        case {"timedelta": parts}:
            return datetime.timedelta(*parts)
        case {"namespace": fields}:
            return types.SimpleNamespace(**decode(fields))
        case {"pandas": kind, "parts": parts}:
            return _decode_pandas(kind, decode(parts))
        case {"mapping": pairs, "class": name}:
            kind = _class_or_none(name, dict) or dict
            mapping = kind.__new__(kind)
            setter = (collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict).__setitem__
            for key, each in decode(pairs):
                setter(mapping, key, each)
            return mapping
        case {"member": member, "class": name}:
            kind = _class_or_none(name, enum.Enum)
            return member if kind is None else kind.__members__.get(member, member)
        case {"named": fields, "class": name}:
            fields = decode(fields)
            kind = _class_or_none(name, tuple) or collections.namedtuple("Record", fields, rename=True)
            return tuple.__new__(kind, fields.values())
        case {"dataclass": fields, "class": name}:
            kind = _class_or_none(name, object)
            node = object.__new__(kind) if hasattr(kind, "__dataclass_fields__") else types.SimpleNamespace()
            for field, each in decode(fields).items():
                object.__setattr__(node, field, each)
            return node
    # Plain values, and all that format 1 wrote. It had a marker for each part that it could not store.
    try:
        return codec.decode(codec.without_opaque(data))
    except Opaque:
        return None
