"""`discover`: from arrays to a model."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from memejax.core.checks import require_range, require_size
from memejax.core.mesh import float64
from memejax.programs import Primitive
from memejax.storage.checkpoint import Checkpoint, RunFolder
from memejax.storage.digest import digest
from memejax.symbolic.fitting.data import Data
from memejax.symbolic.fitting.fitter import Fitter
from memejax.symbolic.fitting.least_squares import Loss
from memejax.symbolic.formulas.formula import Sum, apply
from memejax.symbolic.formulas.model import Model
from memejax.symbolic.formulas.vocabulary import Vocabulary
from memejax.symbolic.search.front import final_front
from memejax.symbolic.search.rounds import FitLimits, Search
from memejax.symbolic.search.thread_pools import single_threaded_blas

DEFAULT_SIZE = 48
MAX_SIZE = 100
# With no limit given: the most evaluations, and how many may pass without a better choice.
_DEFAULT_EVALUATIONS = 400_000
_PATIENCE_EVALUATIONS = 80_000
# The seconds that are kept back from a time limit for the last polish. The search still gets a third of the limit.
_RESERVE = 0.2
_RESERVE_PER_ROW = 5e-7
_RESERVE_PER_TILE = 0.005
# On how many points the user's functions are compared with those of a checkpoint.
_PROBES = 32


def _run(
    search: Search,
    limits: FitLimits,
    starts: Sequence[Sum],
    callback: Callable[[Search], object],
    folder: RunFolder | None,
) -> None:
    snapshot = None if folder is None else next(folder.snapshots(), None)
    if snapshot is None:
        search.offer([formula for formula in starts if search.vocabulary.allows(formula)])
    else:
        search.restore(snapshot)
    if folder is None:
        search.run(limits, callback, between_rounds=lambda: None)
        return
    folder.claim()
    folder.resumed_at(search.seconds)
    search.run(limits, callback, between_rounds=lambda: folder.keep(search.seconds, search.export))
    folder.keep(search.seconds, search.export, now=True)


def _require_same_functions(folder: RunFolder, vocabulary: Vocabulary, loss: Loss | None, y: np.ndarray) -> None:
    """The user's functions are compared by their values, since a name says nothing of a lambda or a changed body."""
    rng = np.random.default_rng(0)
    targets = rng.choice(y, _PROBES)
    numbers = rng.choice([-1, 1], _PROBES) * np.geomspace(1e-3, 1e3, _PROBES)
    function_values = [
        apply(function, [rng.permutation(numbers) for _ in range(function.arity)])
        for function in vocabulary.functions
        if not function.is_built_in
    ]
    with float64(), np.errstate(all="ignore"):
        predictions = targets * (1 + numbers) + numbers
        loss_values = [] if loss is None else [np.asarray(jax.vmap(loss)(targets[:, None], predictions[:, None]))]
    for name, arrays in (("functions", function_values), ("loss", loss_values)):
        found = np.concatenate([[], *map(np.ravel, arrays)])
        expected = np.array(folder.choices.setdefault(f"probed {name}", found.tolist()))
        is_same = found.shape == expected.shape and np.allclose(found, expected, rtol=1e-9, atol=0, equal_nan=True)
        if folder.settings.verify and not is_same:
            folder.refuse(name)


def _limits(data: Data, num_rows: int, max_time: float | None, max_evals: int | None, elapsed: float) -> FitLimits:
    if max_time is None and max_evals is None:
        return FitLimits(seconds=math.inf, evaluations=_DEFAULT_EVALUATIONS, patience_evaluations=_PATIENCE_EVALUATIONS)
    seconds = math.inf
    if max_time is not None:
        reserve = _RESERVE + _RESERVE_PER_ROW * num_rows + _RESERVE_PER_TILE * data.tiles
        seconds = max(max_time - elapsed - reserve, max_time / 3)
    return FitLimits(seconds=seconds, evaluations=max_evals or math.inf, patience_evaluations=math.inf)


def discover(
    X: np.ndarray,
    y: np.ndarray,
    names: Sequence[str],
    weights: np.ndarray | None = None,
    *,
    functions: Sequence[str | Primitive] | None = None,
    loss: Loss | None = None,
    max_size: int = DEFAULT_SIZE,
    max_time: float | None = None,
    max_evals: int | None = None,
    seed: int | None = None,
    target: str | None = None,
    checkpoint: str | os.PathLike | Checkpoint | None = None,
    starts: Sequence[Sum] = (),
    callback: Callable[[Search], object] = lambda search: None,
) -> Model:
    """Fit formulas to finite float64 arrays. Most arguments are those of `SymbolicRegressor`.

    Args:
        names: Of the columns of `X`, and `target` that of `y`.
        starts: Formulas to start from.
        callback: Called often with the search, whose `choice` is the best formula so far.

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
        identity = {
            "kind": "formula",
            "data": digest([X, y, weights, list(names)]),
            "functions": sorted([*vocabulary.arithmetic, *(function.name for function in vocabulary.functions)]),
            "loss": digest(loss),
            "max_size": max_size,
            "seed": seed,
        }
        folder = RunFolder(checkpoint, identity, {"seed": np.random.SeedSequence().entropy if seed is None else seed})
        _require_same_functions(folder, vocabulary, loss, y)

    rng = np.random.default_rng(seed if folder is None else folder.choices["seed"])
    started = time.perf_counter()
    data = Data(X, y, weights, rng)
    limits = _limits(data, len(y), max_time, max_evals, elapsed=time.perf_counter() - started)
    with (
        folder or contextlib.nullcontext(),
        contextlib.closing(Fitter(data, vocabulary, loss)) as fitter,
        single_threaded_blas(),
        np.errstate(all="ignore"),  # most candidates overflow or are undefined
    ):
        search = Search(data, vocabulary, fitter, max_size, seed=int(rng.integers(2**63)))

        def final_model() -> Model:
            front, chosen = final_front(search, names, loss)
            return Model(variables=tuple(names), front=front, chosen=chosen, target=target)

        try:
            _run(search, limits, starts, callback, folder)
        except KeyboardInterrupt as interrupt:
            search.interrupt()
            interrupt.model = final_model()  # type: ignore[attr-defined]
            raise
        return final_model()
