"""k-means under DTW, for windows of several channels and unequal lengths."""

from .clustering import Clustering, cluster

__all__ = ["Clustering", "cluster"]
