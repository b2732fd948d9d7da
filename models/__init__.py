"""The mathematics and the engine. No Kafka, MPI, files or clock."""

from .kernel_cache import cache_kernels_of

cache_kernels_of(__name__.partition(".")[0])  # before any kernel is defined
