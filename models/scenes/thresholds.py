"""Sets a channel's threshold above its noise, which shows in how far it strays the other way.

Counting mirror images to estimate false finds is the idea of Barber and Candès' knockoff filter (2015).
"""

import numpy as np

USUAL_THRESHOLD = 2.0

_CHOICES = np.arange(USUAL_THRESHOLD, 4.01, 0.125)  # smoothed normal noise hardly ever passes the last
_WORTH_OF_AN_EVENT = 3  # in false peaks: a lost peak loses its scene, but a false one seldom completes a chain
_FEWEST_EVENTS = 8
_LEAST_RATIO = 4


def threshold_above_noise(peaks: np.ndarray, mirrored: np.ndarray) -> float:
    """From the heights of a channel's peaks, and of those that it has upside down.

    A channel that strays as far one way as the other tells nothing of its noise, and keeps the usual threshold.
    """
    kept, false = ((heights[:, None] > _CHOICES).sum(axis=0) for heights in (peaks, mirrored))
    clear = (kept >= _FEWEST_EVENTS) & (kept >= _LEAST_RATIO * false)
    worth = np.where(clear, _WORTH_OF_AN_EVENT * (kept - false) - false, 0)
    return float(_CHOICES[worth.argmax()])


def points_the_other_way(peaks: np.ndarray, mirrored: np.ndarray) -> bool:
    """Whether a channel's plain events are all but confined to its mirror image."""
    tall, tall_mirrored = ((heights > _CHOICES[-1]).sum() for heights in (peaks, mirrored))
    return bool(tall_mirrored >= max(_FEWEST_EVENTS, _LEAST_RATIO * tall))
