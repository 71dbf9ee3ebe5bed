"""Checks on bounds and `x0`, with errors that name the variable. Traced ones cannot be checked, and pass."""

import numpy as np

from memejax.core.checks import is_traced
from memejax.core.precision import PrecisionError
from memejax.spaces.layout import STRUCTURED, Columns, Layout

# Where a wider precision exists, a range must span at least this many floats.
_LEAST_FLOATS = 1000

_Faults = list[tuple[np.ndarray, str]]


def whole_limit(dtype: np.dtype) -> float:
    """The largest whole number that survives the trip through a coordinate."""
    return 0.25 / float(np.finfo(dtype).eps)


def _raise_first(error: type[ValueError], faults: _Faults, layout: Layout, known: Columns, start: np.ndarray) -> None:
    for mask, reason in faults:
        if mask.any():
            at = int(mask.argmax())
            bounds = f"({known.low[at]:.15g}, {known.high[at]:.15g})"
            raise error(f"variable {layout.name(at)} has the bounds {bounds}: {reason.format(start=start[at])}")


@np.errstate(all="ignore")
def require_bounds(layout: Layout, known: Columns, start: np.ndarray | None) -> None:
    """Raise for what is wrong in any precision."""
    if is_traced(known, start):
        return
    low, high, log, discrete, _ = known
    faults = [
        (np.isnan(low) | np.isnan(high), "a bound is NaN or missing"),
        (low > high, "the low bound is above the high one"),
        (np.isinf(low) & (low == high), "no finite value lies between them"),
        (log & (low <= 0), "a log scale needs positive bounds"),
        (discrete & (np.ceil(low) > np.floor(high)), "no whole number lies between them"),
    ]
    if start is None:
        faults.append((np.isinf(high - low) & (layout.sorts != STRUCTURED), "an infinite range needs an x0"))
    else:
        # A float32 x0 on a bound may have been rounded across it.
        is_single = start == start.astype(np.float32)
        on_bound = is_single & ((start == low.astype(np.float32)) | (start == high.astype(np.float32)))
        inside = np.isfinite(start) & (((start >= low) & (start <= high)) | on_bound)
        faults.append((~inside, "x0 is {start:.15g}, which is outside them"))
        faults.append((discrete & (start != np.round(start)), "x0 is {start:.15g}, which is not a whole number"))
    _raise_first(ValueError, faults, layout, known, low if start is None else start)


@np.errstate(all="ignore")
def require_bounds_held(layout: Layout, known: Columns, start: np.ndarray | None, dtype: np.dtype) -> None:
    """Raise for valid bounds that `dtype` cannot search."""
    if is_traced(known, start):
        return
    low, high, log, discrete, _ = known
    limits = np.finfo(dtype)
    limit = whole_limit(dtype)
    largest = np.maximum(*(np.where(np.isfinite(end), np.abs(end), 0) for end in (low, high)))
    faults = [(discrete & (largest > limit), f"{dtype} holds whole numbers only up to {limit:.0f}")]
    if dtype != np.float64:
        spacing = np.maximum(largest * float(limits.eps) / 2, float(limits.tiny))
        too_close = ~discrete & (low < high) & (high - low < _LEAST_FLOATS * spacing)
        too_small = (log & (low < limits.tiny)) | ((low == high) & (largest > 0) & (largest < limits.tiny))
        faults.append((too_close, f"{dtype} cannot tell them apart finely enough to search between them"))
        faults.append((too_small | (low > limits.max) | (high < limits.min), f"{dtype} cannot hold them"))
    if start is None:
        endless = ~(high - low < float(limits.max) / 4) & (layout.sorts != STRUCTURED)
        faults.append((endless, f"a range that is infinite in {dtype} needs an x0"))
    else:
        too_large = np.abs(start) > np.where(discrete, limit, float(limits.max))
        faults.append((too_large, f"x0 is {{start:.15g}}, which {dtype} cannot hold"))
    _raise_first(PrecisionError, faults, layout, known, low if start is None else start)
