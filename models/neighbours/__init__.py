"""Past episodes that looked like now under DTW, and what really followed them."""

from .recall import Recall, Recollection
from .tuning import Tuning, tune

__all__ = ["Recall", "Recollection", "Tuning", "tune"]
