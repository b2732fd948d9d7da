"""Whether a series is mild or severe, by how long it remembers."""

import numpy as np

from ...schemas.library.formulas import FEWEST_DIFFERENCES, MOST_DIFFERENCES, Kind

_MILD_LAGS = 14
_REMEMBERED = 0.5
_FORGOTTEN = 0.1


def autocorrelations(values: np.ndarray, lags: int) -> np.ndarray:
    """At lags 1 to `lags`. Pairs that a gap (NaN) breaks count as the mean of the others. 0 where nothing varies."""
    known = np.isfinite(values)
    found = np.zeros(lags)
    if not known.any() or np.ptp(values[known]) == 0:
        return found
    centred = np.where(known, values - values[known].mean(), 0.0)
    centred /= np.abs(centred).max()  # so that no square overflows or vanishes
    count, squares = known.sum(), np.square(centred).sum()
    for lag in range(1, lags + 1):
        if pairs := np.count_nonzero(known[lag:] & known[:-lag]):
            found[lag - 1] = (centred[lag:] * centred[:-lag]).sum() / squares * max(count - lag, 0) / pairs
    return found.clip(-1, 1)


def classify(values: np.ndarray) -> tuple[Kind, int]:
    """The class, and the embedding dimension: the first lag at which the series has forgotten."""
    correlations = autocorrelations(values, _MILD_LAGS)
    forgotten = np.flatnonzero(np.abs(correlations) < _FORGOTTEN) + 1
    dimension = max(int(forgotten.min(initial=MOST_DIFFERENCES)), FEWEST_DIFFERENCES)
    return "mild" if correlations.min() >= _REMEMBERED else "severe", dimension
