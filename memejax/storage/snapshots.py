"""`save` and `load`: pytrees on disk.

A folder holds numbered snapshots, of which the last two are kept. Each appears whole or not at all.
"""

__lazy_modules__ = ["tensorstore"]

import contextlib
import dataclasses
import json
import os
import shutil
import uuid
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorstore
from jax.experimental import multihost_utils

from memejax.core.export import filled_from
from memejax.core.mesh import to_host
from memejax.storage.codec import Opaque, decode, encode
from memejax.storage.files import CheckpointError, local_path, write_durably
from memejax.storage.migrations import FORMAT, Stored, migrated_index, migrated_run
from memejax.storage.states import (
    Leaves,
    described_states,
    export_in,
    filled,
    is_state,
    mismatch,
    named_leaves,
    state_without_class,
)

_PREFIX = "snapshot-"


class Damaged(CheckpointError):
    """Its files cannot be read, or do not hold what was written."""


def require_format(found: object, where: object, known: int = FORMAT) -> None:
    if found not in range(1, known + 1):
        raise CheckpointError(f"{where} has format version {found!r}, and this memejax reads up to version {known}")


def snapshot_paths(folder: Path) -> list[Path]:
    """The finished snapshots, newest first."""
    found = [path for path in folder.glob(f"{_PREFIX}*") if path.name.removeprefix(_PREFIX).isdigit()]
    return sorted(found, key=lambda path: -int(path.name.removeprefix(_PREFIX)))


def _checksum(index: object, data: np.ndarray) -> int:
    return zlib.crc32(data.data, zlib.crc32(json.dumps(index, sort_keys=True).encode()))


def save(folder: str | os.PathLike, tree: object) -> None:
    """Write a state, a history or any other pytree of arrays into a folder. What was saved there stays until it is in.

    With several processes, all must call it, on a folder that they share.

    Example:
        >>> import memejax as mj
        >>> import tempfile
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     mj.save(folder, {'state': state, 'epoch': 3})
        ...     mj.load(folder)['epoch']
        3
    """
    write_snapshot(local_path(folder), tree, shared=jax.process_count() > 1)


def write_snapshot(folder: Path, tree: object, shared: bool) -> None:
    """If the tree is `shared` by all processes, the first writes it and the others wait."""
    header, data = _serialised(tree)
    if not shared or jax.process_index() == 0:
        _write(folder, header, data)
    if shared:
        multihost_utils.sync_global_devices("memejax snapshot")


def _serialised(tree: object) -> tuple[dict[str, Any], np.ndarray]:
    """A header that lists the leaves, and all their bytes."""
    entries = []
    # The leaves start at byte 1, since format 1 could not store an empty array.
    pieces = [np.zeros(1, np.uint8)]
    for name, leaf in named_leaves(tree).items():
        entry: dict[str, Any] = {"name": name, "on_device": isinstance(leaf, jax.Array)}
        if entry["on_device"] and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            entry["key"] = str(jax.random.key_impl(leaf))
            leaf = jax.random.key_data(leaf)
        if isinstance(leaf, jax.Array | np.ndarray | np.generic) and leaf.dtype.kind not in "OUSMm":
            array = to_host(leaf)
            entry |= {"shape": list(array.shape), "dtype": array.dtype.name}
            pieces.append(np.ravel(array).view(np.uint8))
        else:
            entry["value"] = encode(leaf)
            try:
                decode(entry["value"])
            except Opaque as error:
                raise TypeError(f"cannot save {name or 'this'}, which is or holds {error}") from None
        entries.append(entry)
    index = {"structure": encode(jax.tree.structure(tree)), "leaves": entries, "states": described_states(tree)}
    data = np.concatenate(pieces)
    return {"format": FORMAT, "bytes": len(data), "checksum": _checksum(index, data), "index": index}, data


def _write(folder: Path, header: dict[str, Any], data: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    older = snapshot_paths(folder)
    number = int(older[0].name.removeprefix(_PREFIX)) + 1 if older else 1
    target = folder / f"{_PREFIX}{number}"
    scratch = folder / f"{target.name}.{uuid.uuid4().hex}.tmp"
    try:
        (scratch / "header").mkdir(parents=True)
        write_durably(scratch / "header/metadata", json.dumps(header).encode())
        write_durably(scratch / "leaves", data.data)
        scratch.rename(target)
    except OSError as error:
        shutil.rmtree(scratch, ignore_errors=True)
        raise OSError(error.errno, f"could not write {target}; what was saved before is intact: {error}") from error
    # With the old snapshots goes whatever a killed run had half written.
    for path in set(folder.glob(f"{_PREFIX}[0-9]*")) - {target, *older[:1]}:
        shutil.rmtree(path)


def _format_1_leaves(path: Path) -> np.ndarray:
    """Orbax wrote them as one Zarr array, in the database of its first process."""
    database = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{path / 'arrays/ocdbt.process_0'}/"}}
    return tensorstore.open({"driver": "zarr", "kvstore": database, "path": "data"}).result().read().result()


@dataclasses.dataclass(frozen=True)
class _Snapshot:
    """Its index, brought up to the present format, and its leaves by their paths."""

    index: Stored
    leaves: Leaves
    stored_format: int


def _read(path: Path) -> _Snapshot:
    try:
        header = json.loads((path / "header/metadata").read_bytes())
        require_format(header["format"], path)
        data = _format_1_leaves(path) if header["format"] == 1 else np.fromfile(path / "leaves", np.uint8)
        intact = len(data) == header["bytes"] and _checksum(header["index"], data) == header["checksum"]
    except CheckpointError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged: {str(error)[:200]}") from error
    if not intact:
        raise Damaged(f"{path} is damaged: its checksum does not match")
    index = migrated_index(header["index"], header["format"])
    leaves = {}
    start = 1
    for entry in index["leaves"]:
        if "value" in entry:
            leaves[entry["name"]] = decode(entry["value"])
            continue
        leaf: Any = np.frombuffer(data, jnp.dtype(entry["dtype"]), int(np.prod(entry["shape"])), start)
        leaf = leaf.reshape(entry["shape"]).copy()
        start += leaf.nbytes
        if "key" in entry:
            leaf = jax.random.wrap_key_data(leaf, impl=entry["key"])
        elif entry["on_device"] and jax.dtypes.canonicalize_dtype(leaf.dtype) == leaf.dtype:
            leaf = jax.device_put(leaf)
        leaves[entry["name"]] = leaf
    return _Snapshot(index, leaves, header["format"])


def _without_states(encoded: object) -> object:
    """An encoded structure with a leaf in place of each state."""
    if isinstance(encoded, dict):
        return 0 if encoded.get("struct") == "State" else {key: _without_states(own) for key, own in encoded.items()}
    return [_without_states(own) for own in encoded] if isinstance(encoded, list) else encoded


def _whole(snapshot: _Snapshot) -> Any:
    """The tree as it was saved. States whose classes have changed since then come from their exports."""
    index = snapshot.index
    leaves = snapshot.leaves

    def built(encoded: object, leaves: Mapping[str, object]) -> object:
        structure = decode(encoded)
        return filled(structure.unflatten([0] * structure.num_leaves), dict(leaves))  # type: ignore[arg-type]

    with contextlib.suppress(Opaque):
        return built(index["structure"], leaves)
    try:
        states = {each["path"]: state_without_class(each, leaves) for each in index["states"]}
        return built(_without_states(index["structure"]), leaves | states)
    except Opaque as error:
        raise CheckpointError(f"what was saved holds {error}; pass a tree of the same structure as `like`") from None


def _like(like: object, snapshot: _Snapshot) -> object:
    """The saved leaves in the structure of `like`. A state with other fields than the saved one takes its export."""
    leaves = dict(snapshot.leaves)
    wanted = {jax.tree_util.keystr(keys): node for keys, node in jax.tree.leaves_with_path(like, is_leaf=is_state)}
    for described in snapshot.index["states"]:
        path = described["path"]
        fresh = wanted.get(path)
        saved = {name for name in leaves if name.startswith(path + ".")}
        if is_state(fresh) and saved != {path + name for name in named_leaves(fresh)}:
            try:
                state = filled_from(export_in(described, leaves), fresh)
            except ValueError as error:
                raise CheckpointError(f"the checkpoint does not fit `like`: {error}") from None
            leaves = {name: leaf for name, leaf in leaves.items() if name not in saved}
            leaves |= {path + name: jnp.asarray(leaf) for name, leaf in named_leaves(state).items()}
    if difference := mismatch(like, leaves):
        raise CheckpointError(difference)
    return filled(like, leaves)


def intact_snapshots(folder: Path) -> Iterator[Any]:
    """Each tree that can still be read, newest first. If there are some but none can, the first error is raised."""
    errors = []
    paths = snapshot_paths(folder)
    for path in paths:
        try:
            snapshot = _read(path)
            tree = _whole(snapshot)
            # The formula finder's snapshots have no runner, and a form of their own.
            yield migrated_run(tree, snapshot.stored_format) if "runner" in tree else tree
        except Damaged as error:
            errors.append(error)
    if errors and len(errors) == len(paths):
        raise errors[0]


def load(folder: str | os.PathLike, like: object = None) -> Any:
    """What `save` last wrote into a folder. If that is damaged, the one before it, with a warning.

    Args:
        like: A tree of the same structure, such as a fresh state. Shapes and dtypes are checked against it. It is
            needed where the structure holds functions or other objects that are not data.

    Example:
        >>> import memejax as mj
        >>> import tempfile
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> state = mj.init(algorithm, problem, 0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     mj.save(folder, state)
        ...     mj.load(folder, like=state).best.x.shape
        (3,)
    """
    paths = snapshot_paths(local_path(folder))
    if not paths:
        raise FileNotFoundError(f"nothing was saved in {folder}")
    try:
        snapshot = _read(paths[0])
    except Damaged as error:
        if len(paths) == 1:
            raise
        snapshot = _read(paths[1])
        warnings.warn(f"{error}. The snapshot before it was loaded instead", stacklevel=2)
    return _whole(snapshot) if like is None else _like(like, snapshot)
