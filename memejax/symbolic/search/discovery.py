"""`discover`: from arrays to a model."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from memejax.core.checks import require_range, require_size
from memejax.core.mesh import float64
from memejax.storage.checkpoint import RunFolder
from memejax.storage.digest import digest
from memejax.symbolic.fitting.data import Data
from memejax.symbolic.fitting.fitter import Fitter
from memejax.symbolic.formulas.formula import Sum, apply
from memejax.symbolic.formulas.model import Model
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.front import final_front
from memejax.symbolic.search.rounds import Limits, Search
from memejax.symbolic.search.thread_pools import single_threaded_blas

DEFAULT_SIZE = 48
MAX_SIZE = 100
# With no limit given: the most evaluations, and how many may pass without a better choice.
_BUDGET = 400_000
_PATIENCE = 80_000
# What is kept back from a time limit for the last polish: seconds, and more for each row.
_RESERVE = 0.2
_RESERVE_PER_ROW = 5e-7
_PROBES = 32


def _run(search: Search, limits: Limits, known: Sequence[Sum], watch: Any, folder: RunFolder | None) -> None:
    saved = None if folder is None else next(folder.snapshots(), None)
    if saved is None:
        search.offer([own for own in known if search.vocabulary.allows(own)])
    else:
        search.restore(saved)
    if folder is None:
        search.run(limits, watch, lambda: None)
        return
    folder.claim()
    folder.resumed_at(search.seconds)
    search.run(limits, watch, lambda: folder.keep(search.seconds, search.export))
    folder.keep(search.seconds, search.export, now=True)


def _open_folder(
    checkpoint: Any, identity: dict[str, Any], vocabulary: Vocabulary, loss: Callable[..., Any] | None, y: np.ndarray
) -> RunFolder:
    """The user's functions are compared by their values, since a name says nothing of a lambda or a changed body."""
    seed = identity["seed"]
    folder = RunFolder(checkpoint, identity, {"seed": np.random.SeedSequence().entropy if seed is None else seed})
    rng = np.random.default_rng(0)
    targets = rng.choice(y, _PROBES)
    numbers = rng.choice([-1, 1], _PROBES) * np.geomspace(1e-3, 1e3, _PROBES)
    own = [each for each in vocabulary.functions if not each.is_built_in]
    values = {"functions": [apply(each, [rng.permutation(numbers) for _ in range(each.arity)]) for each in own]}
    with float64(), np.errstate(all="ignore"):
        predictions = targets * (1 + numbers) + numbers
        values["loss"] = [] if loss is None else [np.asarray(jax.vmap(loss)(targets[:, None], predictions[:, None]))]
    for name, arrays in values.items():
        found = np.concatenate([[], *map(np.ravel, arrays)])
        expected = np.array(folder.choices.setdefault(f"probed {name}", found.tolist()))
        is_same = found.shape == expected.shape and np.allclose(found, expected, 1e-9, 0, equal_nan=True)
        if folder.settings.verify and not is_same:
            folder.refuse(name)
    return folder


def discover(
    X: np.ndarray,
    y: np.ndarray,
    names: Sequence[str],
    weights: np.ndarray | None = None,
    functions: Any = None,
    loss: Callable[..., Any] | None = None,
    max_size: int = DEFAULT_SIZE,
    max_time: float | None = None,
    max_evals: int | None = None,
    seed: int | None = None,
    target: str | None = None,
    checkpoint: Any = None,
    known: Sequence[Sum] = (),
    watch: Callable[[Search], Any] = lambda search: None,
) -> Model:
    """Fit formulas to finite float64 arrays.

    Args:
        known: Formulas to start from.
        watch: Called often with the search, whose `choice` is the best formula so far.

    Ctrl-C reaches the caller with the model so far as its `model` attribute.
    """
    require_size("max_size", max_size)
    require_range("max_size", max_size, 1, MAX_SIZE)
    require_range("max_time", max_time, 1e-6)
    require_range("max_evals", max_evals, 1)
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a JAX function of (y_true, y_pred), not {loss!r}")
    vocabulary = Vocabulary.of(functions)
    folder = None
    if checkpoint is not None:
        allowed = sorted([*vocabulary.arithmetic, *(each.name for each in vocabulary.functions)])
        identity = {"kind": "formula", "data": digest([X, y, weights, list(names)]), "functions": allowed}
        identity |= {"loss": digest(loss), "max_size": max_size, "seed": seed}  # type: ignore[dict-item]
        folder = _open_folder(checkpoint, identity, vocabulary, loss, y)
    rng = np.random.default_rng(seed if folder is None else folder.choices["seed"])
    started = time.perf_counter()
    data = Data(X, y, weights, rng)
    seconds = math.inf if max_time is None else max_time - (time.perf_counter() - started)
    seconds = max(seconds - _RESERVE - _RESERVE_PER_ROW * len(y) - 0.005 * data.tiles, (max_time or 0) / 3)
    unlimited = max_time is None and max_evals is None
    limits = Limits(seconds, _BUDGET, _PATIENCE) if unlimited else Limits(seconds, max_evals or math.inf, math.inf)
    with (
        folder or contextlib.nullcontext(),
        contextlib.closing(Fitter(data, vocabulary, loss)) as fitter,
        single_threaded_blas(),
        np.errstate(all="ignore"),  # most candidates overflow or are undefined
    ):
        search = Search(data, vocabulary, fitter, max_size, int(rng.integers(2**63)))
        try:
            _run(search, limits, known, watch, folder)
        except KeyboardInterrupt as interrupt:
            search.interrupt()
            interrupt.model = Model(tuple(names), *final_front(search, names, loss), target)  # type: ignore[attr-defined]
            raise
        return Model(tuple(names), *final_front(search, names, loss), target)
