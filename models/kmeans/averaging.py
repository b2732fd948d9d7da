"""Lloyd's rounds, with one step of DTW barycentre averaging in each (Petitjean, Ketterlin and Gançarski, 2011)."""

from collections.abc import Callable

import numpy as np

from .windows import Windows

# Plain averaging creeps, and stops at the first warping that suits itself. Carrying each move on into the next round
# (Polyak's heavy ball, 1964) rolls through such dips. Both values were chosen by measurement.
_MOMENTUM = 1.1
_FADE_POWER = 8  # the momentum holds for most of the rounds, then fades so that the centres come to rest


def settle(
    windows: Windows,
    centres: np.ndarray,
    tally: Callable[[np.ndarray], list[np.ndarray]],
    rounds: int,
    momentum: bool = True,
) -> tuple[np.ndarray, float]:
    """Returns the averages from the round of least inertia, and that inertia, which their own does not exceed.

    `tally` gives `Piece.tally` for every piece, in order. It is called once a round.
    """
    best, least = centres, np.inf
    earlier = None
    for number in range(rounds):
        tallies = np.array(tally(centres))
        summed = tallies.sum(axis=0)
        inertia, totals = float(summed[0]), summed[3:].reshape(*centres.shape[:2], -1)
        weights = totals[:, :, -1:]
        averages = np.divide(totals[:, :, :-1], weights, out=centres.copy(), where=weights > 0)
        if inertia < least:
            best, least = averages.copy(), inertia
        move = np.zeros_like(averages) if earlier is None else averages - earlier
        if inertia and not weights.all():
            # One empty cluster a round takes the worst-served window: the next worst often resembles it.
            empty, worst = weights[:, 0, 0].argmin(), tallies[tallies[:, 1].argmax(), 2:3].astype(np.intp)
            averages[empty], move[empty] = windows.as_centres(worst)[0], 0
        following = averages + momentum * _MOMENTUM * (1 - (number / rounds) ** _FADE_POWER) * move
        if not inertia or np.array_equal(following, centres):
            break
        centres, earlier = following, averages
    return best, least
