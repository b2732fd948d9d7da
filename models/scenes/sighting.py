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

    @property
    def finished(self) -> int:
        """How many were finalised before the bars ended. Those come first."""
        return int((self.track.closing_rows(self.scenes) < len(self.track.places)).sum())
