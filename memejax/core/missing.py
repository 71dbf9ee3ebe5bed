"""Masked numbers, which NumPy's and JAX's conversions would replace by whatever lies under the mask."""

from typing import Any

import numpy as np


def unmasked(value: Any) -> Any:
    """The same, with NaN for each masked number in an array, or in lists and tuples of them."""
    if isinstance(value, np.ma.MaskedArray):
        if not np.ma.is_masked(value):
            return value.data
        return value.astype(value.dtype if value.dtype.kind in "fc" else float).filled(np.nan)
    if type(value) in (list, tuple):
        return type(value)(map(unmasked, value))
    return value
