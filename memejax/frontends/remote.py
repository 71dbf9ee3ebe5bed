"""What goes with a call to a worker: the caller's JAX settings, and a time limit."""

import contextlib
import contextvars
import ctypes
import os
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax

# The settings that change what JAX computes, with their defaults. Each is also the name of a context manager.
_DEFAULTS = {
    "enable_x64": False,
    "default_matmul_precision": None,
    "default_prng_impl": "threefry2x32",
    "threefry_partitionable": True,
}


def jax_settings() -> dict[str, Any]:
    """As they are in this thread."""
    return {name: getattr(jax.config, f"jax_{name}") for name in _DEFAULTS}


def _variable(name: str) -> str:
    return f"JAX_{name.upper()}"


def as_environment(settings: dict[str, Any]) -> dict[str, str]:
    """For a new process, which then need not load JAX unless the objective does."""
    return {_variable(name): str(value) for name, value in settings.items() if value is not None}


def are_defaults(settings: dict[str, Any]) -> bool:
    """Whether another process would have these settings without being told."""
    return settings == _DEFAULTS and not any(_variable(name) in os.environ for name in settings)


def overran(seconds: float) -> TimeoutError:
    return TimeoutError(f"the evaluation took longer than the timeout of {seconds:g} s")


class _Sealed:
    """A value that is unpickled only when it is opened, since JAX cuts arrays to the precision that is then set."""

    def __init__(self, value: Any, is_pickled: bool = False) -> None:
        self._value = value
        self._is_pickled = is_pickled

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # here, since only runs on other processes need it

        return _Sealed, (self._value if self._is_pickled else cloudpickle.dumps(self._value), True)

    def open(self) -> Any:
        return pickle.loads(self._value) if self._is_pickled else self._value


def with_settings(
    settings: dict[str, Any], timeout: float | None, fun: Callable[..., Any], arguments: tuple
) -> tuple[Any, ...]:
    """A function and its arguments, to submit in place of `fun` and `arguments`."""

    def sealed(argument: object) -> Any:
        # The others stay visible to the executor, as Dask's futures must.
        holds_arrays = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(argument))
        return _Sealed(argument) if holds_arrays else argument

    return _call, settings, timeout, _Sealed(fun), *map(sealed, arguments)


def _call(settings: dict[str, Any], timeout: float | None, *parts: object) -> Any:
    def under_settings(action: Callable[[], Any]) -> Any:
        with contextlib.ExitStack() as stack:
            for name, value in settings.items():
                stack.enter_context(getattr(jax, name)(value))
            return action()

    # Opening may import the objective's modules, which belongs to the worker's start and is off the clock.
    fun, *arguments = under_settings(lambda: [part.open() if isinstance(part, _Sealed) else part for part in parts])
    return _within(timeout, lambda: under_settings(lambda: fun(*arguments)))


def _within(timeout: float | None, action: Callable[[], Any]) -> Any:
    """The worker is someone else's and cannot be killed, so the action gets a thread that can be left behind."""
    if timeout is None:
        return action()
    future: Future = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    thread.join(timeout)
    if future.done():
        return future.result()
    # It ends at its next Python instruction. A call that is stuck in C goes on, but no longer holds the worker.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    raise overran(timeout)
