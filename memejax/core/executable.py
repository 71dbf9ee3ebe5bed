"""A function for the host's CPU that is compiled once for good: ahead of its first call if wanted, and kept on disk."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from memejax.core import code_cache
from memejax.core.mesh import host_device
from memejax.core.packing import Leaf
from memejax.core.precision import has_64_bits
from memejax.core.waiting import waiting_for_compiler

# One traces while another compiles. The compiler has threads of its own, so more would mostly take memory.
_THREADS = 2
_OWN_SETTINGS = ("jax_default_device", "jax_disable_jit")
# Threads that traced at once would share the interpreter, and all reach the compiler late.
_tracing = threading.RLock()
# Each compilation holds about a megabyte for each kernel. The caller's own thread counts too.
_compiling = threading.Semaphore(_THREADS)

# Gives arguments, or their shapes. It is called only if the function must be traced.
type Examples = Callable[[], tuple[Any, ...]]
type Job = tuple[Executable, Examples]


def jax_settings() -> str:
    """This thread's, but for those that an `Executable` sets for itself."""
    return repr({name: value for name, value in jax.config.values.items() if name not in _OWN_SETTINGS})


@contextlib.contextmanager
def _on_host() -> Iterator[None]:
    with jax.default_device(host_device()), jax.disable_jit(False), jax.set_mesh(None):
        yield


def _shapes_of[Tree](tree: Tree) -> Tree:
    """What comes out of loaded code has a layout in its type, which must not reach a trace."""

    def shape_of(array: object) -> object:
        leaf = Leaf.of(array)
        # A user's float64 array stays float64 in a float32 search, which only the array itself can say.
        narrowed = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        if isinstance(array, jax.Array) and array.dtype != narrowed:
            return array
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=leaf.weak_type)

    return jax.tree.map(shape_of, tree)


class Executable:
    """It takes arguments of one shape, in the precision that it was made in.

    Args:
        name: That of its entry in the cache, or None if it cannot have one.
    """

    def __init__(self, jitted: jax.stages.Wrapped, name: str | None) -> None:
        self._jitted = jitted
        self._name = name
        self._has_64_bits = has_64_bits()
        self._settings = jax_settings()
        self._lock = threading.Lock()
        self._compiled: jax.stages.Compiled | None = None

    @property
    def is_ready(self) -> bool:
        return self._compiled is not None

    @property
    def is_untouched(self) -> bool:
        """Whether it is neither ready nor being prepared."""
        return self._compiled is None and not self._lock.locked()

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        """In any thread. What is on disk has been loaded."""
        with self._lock, jax.enable_x64(self._has_64_bits), _on_host():
            if self._compiled is None and self._name is not None:
                self._compiled = code_cache.load(self._name)
            yield

    def prepare(self, examples: Examples) -> None:
        """Load or compile it, or wait for the thread that is doing so."""
        with self._exclusively():
            if self._compiled is None:
                arguments = _shapes_of(examples())
                with _tracing:
                    lowered = self._jitted.lower(*arguments)
                with _compiling:
                    self._compiled = lowered.compile()
                # The trace goes with its function, and takes more memory than the code does.
                self._jitted.clear_cache()  # type: ignore[attr-defined]
                if self._name is not None and jax_settings() == self._settings:
                    code_cache.store(self._name, self._compiled)

    def prepare_if_idle(self, examples: Examples) -> None:
        """In a thread of its own, which lacks any settings that the caller has made in a `with` block."""
        with jax.enable_x64(self._has_64_bits):
            if self.is_untouched and jax_settings() == self._settings:
                self.prepare(examples)

    def output_shapes(self, *arguments: object) -> Any:
        """Without compiling it."""
        with self._exclusively():
            if self._compiled is not None:
                return self._compiled.out_info
            with _tracing:
                return jax.eval_shape(self._jitted, *_shapes_of(arguments))

    def __call__(self, *arguments: object) -> Any:
        if self._compiled is None:
            with waiting_for_compiler():
                self.prepare(lambda: arguments)
        assert self._compiled is not None
        if jax.config.jax_disable_jit or not jax.sharding.get_abstract_mesh().empty:
            with _on_host():
                return self._compiled(*arguments)
        return self._compiled(*arguments)


class _Background:
    """A queue, and threads that last only as long as it has work."""

    def __init__(self) -> None:
        self._queue: collections.deque[Job] = collections.deque()
        self._lock = threading.Lock()
        self._threads = 0

    def add(self, jobs: Iterable[Job]) -> None:
        wanted = [job for job in jobs if job[0].is_untouched]
        with self._lock:
            # What was asked for last is needed soonest.
            self._queue.extendleft(reversed(wanted))
            while self._threads < min(len(self._queue), _THREADS):
                threading.Thread(target=self._work, name="memejax compiler", daemon=False).start()
                self._threads += 1

    def _next(self) -> Job | None:
        with self._lock:
            # A program that has ended waits only for what has been begun.
            if self._queue and threading.main_thread().is_alive():
                return self._queue.popleft()
            self._queue.clear()
            self._threads -= 1
            return None

    def _work(self) -> None:
        while (job := self._next()) is not None:
            executable, examples = job
            # An error is raised again, in the right place, if that function is ever called.
            with contextlib.suppress(Exception):
                executable.prepare_if_idle(examples)


_background = _Background()


def prepare_in_background(jobs: Iterable[Job]) -> None:
    """Begin to prepare these, in this order. Whoever needs one sooner prepares it, and is not held up by the rest."""
    _background.add(jobs)
