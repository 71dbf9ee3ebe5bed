"""Missing numbers. NumPy's and JAX's conversions would replace a masked one by whatever lies under the mask."""

import math
import numbers
import sys
from typing import Any

import numpy as np


def _is_pandas_na(value: object) -> bool:
    return "pandas" in sys.modules and value is getattr(sys.modules["pandas"], "NA", math.nan)


def is_missing(value: object) -> bool:
    return value is None or _is_pandas_na(value) or (isinstance(value, numbers.Real) and value != value)


def unmasked(value: Any) -> Any:
    """The same, with NaN for each masked number in an array, or in lists and tuples of them."""
    if isinstance(value, np.ma.MaskedArray):
        if not np.ma.is_masked(value):
            return value.data
        return np.ma.filled(value.astype(value.dtype if value.dtype.kind in "fc" else float), np.nan)
    if type(value) in (list, tuple):
        return type(value)(map(unmasked, value))
    return math.nan if _is_pandas_na(value) else value
