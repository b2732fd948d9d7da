"""What was found in one series."""

from dataclasses import dataclass

import numpy as np

from .track import Track


@dataclass(frozen=True)
class Sighting:
    """One series' complete chains."""

    series: str
    track: Track
    scenes: np.ndarray
    features: np.ndarray
