"""Arrays and DataFrames as they are passed in, made ready for a conversion to floats."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from memejax.core.missing import unmasked


def with_nan(values: ArrayLike | pd.DataFrame | None) -> ArrayLike | pd.DataFrame | None:
    """The same, with NaN for each number that is masked or missing. Labels that would pass for numbers are refused."""
    values = unmasked(values)
    if isinstance(values, pd.DataFrame):
        if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in values.dtypes):
            return values
        return values.apply(with_nan)
    cells = np.asarray(values)
    if cells.ndim == 0 or cells.dtype.kind not in "OUT":
        return cells if isinstance(values, pd.Series) else values
    cells = np.where(pd.isna(cells), np.nan, cells.astype(object))
    for cell in cells.flat:
        # Python reads 1_1 as 11.
        if isinstance(cell, str) and "_" in cell:
            raise ValueError(f"{cell!r} is text, not a number")
    return cells.astype(float)


def as_floats(values: ArrayLike | pd.DataFrame) -> np.ndarray:
    return np.asarray(with_nan(values), float)
