"""Spread work over devices. A state is the same on all of them between generations."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from memejax.core.checks import is_traced
from memejax.core.pytree import rows, take
from memejax.spaces.space import Values

_AXIS = "lanes"


def as_mesh(mesh: object) -> Mesh | None:
    """One axis over all the devices of a mesh, or of a list."""
    if mesh is None:
        return None
    devices = np.ravel(np.asarray(mesh.devices if isinstance(mesh, Mesh) else mesh, object))
    if not devices.size or not all(isinstance(device, jax.Device) for device in devices):
        raise TypeError(f"mesh must be a jax.sharding.Mesh or a list of devices such as jax.devices(), not {mesh!r}")
    return Mesh(devices, _AXIS)


def _placed[Tree](mesh: Mesh, tree: Tree, spec: PartitionSpec) -> Tree:
    sharding = NamedSharding(mesh, spec)

    def place(leaf: Any) -> Any:
        if is_traced(leaf):
            return jax.lax.with_sharding_constraint(leaf, sharding)
        if sharding.is_fully_addressable or getattr(leaf, "sharding", None) == sharding:
            return jax.device_put(leaf, sharding)
        host = to_host(leaf)
        return jax.make_array_from_callback(host.shape, sharding, lambda index: host[index])

    return jax.tree.map(place, tree)


def on_every_device[Tree](mesh: Mesh | None, tree: Tree) -> Tree:
    return tree if mesh is None else _placed(mesh, tree, PartitionSpec())


def dealt_out[Tree](mesh: Mesh | None, tree: Tree) -> Tree:
    """The tree with its rows split among the devices, if they divide evenly."""
    return tree if mesh is None or rows(tree) % mesh.size else _placed(mesh, tree, PartitionSpec(_AXIS))


def spread(mesh: Mesh | None, function: Callable[[Any, Any], Any], shared: object, batch: object) -> Any:
    """`function(shared, batch)`, where each device takes some rows of the batch, and all get the results."""
    if mesh is None:
        return function(shared, batch)
    count = rows(batch)
    split = PartitionSpec(_AXIS)
    padded = take(on_every_device(mesh, batch), jnp.minimum(jnp.arange(count + -count % mesh.size), count - 1))
    each = jax.shard_map(function, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False)
    return take(on_every_device(mesh, each(shared, padded)), slice(count))


@functools.cache
def host_device() -> jax.Device:
    """The CPU, unless JAX was told not to use it. Small steps that Python waits for are far quicker there."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """On the `host_device`. Entered around each of our own calls, so that an objective keeps its caller's settings."""
    with jax.enable_x64(True), jax.default_device(host_device()):
        yield


def to_host(array: Values) -> np.ndarray:
    """An array in NumPy, also if other processes hold parts of it. Then they must all ask."""
    if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
        return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def agreed(mesh: Mesh | None, seconds: float) -> float:
    """The first process's reading of a clock, so that all processes of a run take the same decisions."""
    if mesh is None or not mesh.is_multi_process:
        return seconds
    return float(multihost_utils.broadcast_one_to_all(np.float32(seconds)))
