"""The start of a run: its random numbers and, if it has a checkpoint folder, whether that holds the same run."""

from typing import Any

import jax
import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.layout import lay_out
from memejax.core.spaces import as_space
from memejax.storage.checkpoint import RunFolder
from memejax.storage.codec import encode
from memejax.storage.digest import digest


def open_run(
    checkpoint: Any,
    kind: str,
    bounds: Any,
    x0: Any,
    args: tuple,
    algorithm: Algorithm | None,
    seed: Any,
    max_evals: int | None,
    **settings: Any,
) -> tuple[np.random.Generator, RunFolder | None]:
    if isinstance(seed, jax.Array):
        seed = np.asarray(seed if jax.dtypes.issubdtype(seed.dtype, np.integer) else jax.random.key_data(seed)).tolist()
    seed = int(seed) % 2**128 if isinstance(seed, int | np.integer) else seed
    if checkpoint is None:
        return np.random.default_rng(seed), None
    layout, columns = lay_out(as_space(bounds, x0))
    options = [(part.shape, part.options and part.options.items, encode(part.structure)) for part in layout.parts]
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(layout.numbered())]
    identity: dict[str, Any] = {"kind": kind, "bounds": digest([names, options, *columns])}
    identity |= {"x0": None if x0 is None else digest(layout.ravel(x0)), "args": digest(args)}
    identity |= {"algorithm": algorithm, "seed": seed, **settings}
    # The default algorithm depends on the budget, and must stay the same when a run is given more.
    choices = {"seed": np.random.SeedSequence().entropy if seed is None else seed}
    folder = RunFolder(checkpoint, identity, choices | {"max_evals": None if max_evals is None else float(max_evals)})
    return np.random.default_rng(folder.choices["seed"]), folder
