"""The à trous Haar wavelet transform (Zheng, Starck, Campbell and Murtagh, 1999), which never looks ahead."""

import numpy as np


def split_causally(values: np.ndarray, levels: int = 3) -> list[np.ndarray]:
    """The details from fine to coarse, then the smooth remainder. They add up to the values."""
    parts, smooth = [], values
    for level in range(levels):
        smoother = (smooth + smooth[np.maximum(np.arange(len(values)) - 2**level, 0)]) / 2
        parts.append(smooth - smoother)
        smooth = smoother
    return [*parts, smooth]
