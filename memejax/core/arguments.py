"""The types of the arguments that users may give in several forms."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from memejax.spaces.choice import AnySpace

# A space, a dict of spaces and pairs, `(low, high)` pairs in a list or a table, or None for no bounds.
type Bounds = AnySpace | Mapping[str, object] | Sequence[object] | ArrayLike | None
type Devices = Mesh | Sequence[jax.Device] | None
type Seed = int | jax.Array | np.ndarray | np.random.Generator | np.random.RandomState | np.random.SeedSequence | None
