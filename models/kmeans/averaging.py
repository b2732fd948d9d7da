"""Lloyd's rounds, with one step of DTW barycentre averaging in each (Petitjean, Ketterlin and Gançarski, 2011)."""

from collections.abc import Callable

import numpy as np


def settle(
    centres: np.ndarray, tally: Callable[[np.ndarray], np.ndarray], rounds: int, tolerance: float
) -> tuple[np.ndarray, float]:
    """Improves centres until a round lowers the inertia by less than the share `tolerance`, or the rounds run out.

    `tally` gives the records of `Piece.tally` for all pieces, in order. Returns the centres and the last inertia
    measured, which theirs does not exceed.
    """
    inertia = np.inf
    for _ in range(rounds):
        records = tally(centres)
        before, inertia = inertia, float(records["inertia"].sum())
        sums, weights = records["sums"].sum(axis=0), records["weights"].sum(axis=0)
        occupied = weights[:, 0] > 0
        centres = centres.copy()
        centres[occupied] = sums[occupied] / weights[occupied, :, None]
        if inertia == 0:
            break
        if not occupied.all():
            # One at a time: the worst-served windows often resemble each other.
            centres[occupied.argmin()] = records["outlier"][records["outlier_cost"].argmax()]
        if inertia >= before * (1 - tolerance):
            break
    return centres, inertia
