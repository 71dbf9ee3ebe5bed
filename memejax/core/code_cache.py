"""Compiled code on disk, so that a new process need not trace or compile what an earlier one has.

An entry is machine code, so the folder is used only if nobody but its owner can write to it. Whatever goes wrong with
the folder or an entry costs a compilation, and nothing else.
"""

__lazy_modules__ = ["tempfile"]

import contextlib
import functools
import hashlib
import io
import os
import pickle
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from memejax.core.mesh import host_device

MAX_BYTES = 256 * 2**20
_SUFFIX = ".xla"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The code of these packages is covered by `_installation`, so a name stands for it. Any other could have been edited.
_KNOWN_PACKAGES = {"memejax", "builtins", "functools", "jax", "jaxlib", "numpy", "optax"}


def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# Read now, since the files may be upgraded while this process runs their old code.
_SOURCE = _source_digest()


def folder() -> Path | None:
    """Where entries are kept. None if the cache is turned off, or the folder cannot be made or is not private."""
    chosen = os.environ.get("MEMEJAX_CACHE", "")
    if chosen.lower() in ("off", "0", "false"):
        return None
    try:
        path = (Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("memejax")) / "compiled"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    # Windows has no such bits, and its cache folders are private as they are.
    is_private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    return path if is_private else None


class _KnownCodePickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        is_named = callable(item) and hasattr(item, "__qualname__")
        if is_named and str(getattr(item, "__module__", "")).partition(".")[0] not in _KNOWN_PACKAGES:
            raise pickle.PicklingError(f"{item!r} is a user's code")
        return NotImplemented


def digest_of(description: object) -> str | None:
    """The same in any process for equal descriptions. None if one refers to a user's class or function."""
    stream = io.BytesIO()
    pickler = _KnownCodePickler(stream)
    # Without a memo, the bytes do not depend on which equal objects are also identical.
    pickler.fast = True
    try:
        pickler.dump(description)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    return hashlib.sha256(stream.getbuffer()).hexdigest()


def _processor() -> list[object]:
    """Code is compiled for the instructions that this processor has, and is split among its cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    listing = Path("/proc/cpuinfo")
    if not listing.exists():
        return [cores, platform.machine(), platform.processor(), platform.node()]
    lines = listing.read_text().partition("\n\n")[0].splitlines()
    return [cores, *(line for line in lines if line.startswith(("model", "flags", "Features", "CPU part")))]


@functools.cache
def _installation() -> str:
    # An installed package has a folder that is named after its version, and listing them is quicker than importing.
    packages = Path(jax.__file__).parents[1]
    others = sorted(name for name in os.listdir(packages) if name.startswith("optax-"))
    versions = [sys.version, jax.__version__, jaxlib.__version__, np.__version__, *others]
    return repr([_SOURCE, versions, _processor()])


def environment() -> str:
    """All that decides what a function compiles to, besides itself, its arguments and JAX's settings."""
    return repr([_installation(), os.environ.get("XLA_FLAGS"), host_device().device_kind])


@functools.cache
def _load_lapack() -> None:
    """JAX loads LAPACK when it first lowers a factorisation. Code that is loaded without that would crash."""
    jax.jit(jnp.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def load(name: str) -> jax.stages.Compiled | None:
    """The entry of this name, if there is a sound one."""
    if (home := folder()) is None:
        return None
    path = home / (name + _SUFFIX)
    try:
        contents = path.read_bytes()
        body = contents[_CHECKSUM_BYTES:]
        if hashlib.sha256(name.encode() + body).digest() != contents[:_CHECKSUM_BYTES]:
            return None
        if b"lapack_" in body:
            _load_lapack()
        device = host_device()
        code, in_tree, out_tree = pickle.loads(body)
        compiled = serialize_executable.deserialize_and_load(code, in_tree, out_tree, device.client, [device])
    except Exception:
        return None
    # The time says which entries were used last.
    with contextlib.suppress(OSError):
        os.utime(path)
    return compiled


def store(name: str, compiled: jax.stages.Compiled) -> None:
    """Keep an entry if that is possible. Another process sees either all of it or none."""
    if (home := folder()) is None:
        return
    with contextlib.suppress(Exception):
        body = pickle.dumps(serialize_executable.serialize(compiled))
        handle, partial = tempfile.mkstemp(_SUFFIX, "partial-", home)
        try:
            with open(handle, "wb") as file:
                file.write(hashlib.sha256(name.encode() + body).digest() + body)
            os.replace(partial, home / (name + _SUFFIX))
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(home)


def _trim(home: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = []
    for path in home.glob("*" + _SUFFIX):
        # Another process may be trimming too.
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
