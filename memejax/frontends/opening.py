"""The start of a run: its random numbers and, if it has a checkpoint folder, whether that holds the same run."""

from typing import Any

import jax
import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.arguments import Bounds, Seed
from memejax.spaces.choice import as_space
from memejax.spaces.layout import lay_out
from memejax.storage.checkpoint import Location, RunFolder
from memejax.storage.codec import encode
from memejax.storage.digest import digest

_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence)


def _as_entropy(seed: Seed) -> Any:
    """A seed as None, a whole number or a list of them. A generator is drawn from."""
    if isinstance(seed, np.random.RandomState):
        return seed.randint(2**32, size=4, dtype=np.uint32).tolist()
    if isinstance(seed, _GENERATORS):
        return np.random.default_rng(seed).integers(2**32, size=4).tolist()
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.key_data(seed)
    if isinstance(seed, jax.Array | np.ndarray):
        seed = np.asarray(seed).tolist()
    return int(seed) % 2**128 if isinstance(seed, int | np.integer) else seed


def open_run(
    checkpoint: Location | None,
    kind: str,
    bounds: Bounds,
    x0: object,
    args: tuple,
    algorithm: Algorithm | None,
    seed: Seed,
    max_evals: int | None,
    shared: bool = False,
    catches_up: bool = False,
    **settings: object,
) -> tuple[np.random.Generator, RunFolder | None]:
    """`shared` and `catches_up` are for `RunFolder`, and the `settings` are further parts of the run's identity."""
    # A generator has moved on by the time that a run is resumed, so then the stored seed counts, as it does for None.
    is_fixed = not isinstance(seed, _GENERATORS)
    seed = _as_entropy(seed)
    if checkpoint is None:
        return np.random.default_rng(seed), None
    layout, columns = lay_out(as_space(bounds, x0))
    options = [(shape, items, encode(space)) for shape, items, space in layout.described()]
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(layout.numbered())]
    identity: dict[str, Any] = {"kind": kind, "bounds": digest([names, options, *columns])}
    identity |= {"x0": None if x0 is None else digest(layout.ravel(x0)), "args": digest(args)}
    identity |= {"algorithm": algorithm, "seed": seed if is_fixed else None, **settings}
    # The default algorithm depends on the budget, and must stay the same when a run is given more.
    choices: dict[str, Any] = {"seed": np.random.SeedSequence().entropy if seed is None else seed}
    choices["max_evals"] = None if max_evals is None else float(max_evals)
    folder = RunFolder(checkpoint, identity, choices, shared, catches_up)
    return np.random.default_rng(folder.choices["seed"]), folder
