"""Dynamic time warping within a band (Sakoe and Chiba, 1978).

A point costs the squared Euclidean distance over its channels, which are warped together. The band holds the cells
within `radius` of the diagonal, and is widened by the difference in length so that the two ends can always meet.
"""

from .distances import distances
from .search import Candidates

__all__ = ["Candidates", "distances"]
