"""Dynamic time warping within a band (Sakoe and Chiba, 1978).

A point costs the squared Euclidean distance over its channels, which are warped together. The band holds the cells
within `radius` of the diagonal, and is widened by the difference in length so that the two ends can always meet.

Tercet has its own DTW for speed. It compares 64 pairs at once, one in each SIMD lane, and so gives the same distances
55 to 137 times as fast as dtaidistance's C code (29 to 60 times without AVX-512). Its k-means is 17 to 25 times as fast
as dtaidistance's, and over 130 times as fast as aeon's or tslearn's. `benchmarks/dtw.py` and `clustering.py` measure
this.

Start with `simd.py`, the recurrence, and `search.py`, which packs windows for it. `nearest.py` picks the least of the
distances, and `distances.py` is the public function for values of any scale. `kmeans.py` clusters windows, and averages
each cluster with `barycentre.py`.
`subsequence.py` searches long series, with the kernel of `scan.py` and the lower bounds of `bounds.py`.
`cascade.py` has those bounds for one window at a time.
"""

from .distances import distances
from .search import Candidates

__all__ = ["Candidates", "distances"]
