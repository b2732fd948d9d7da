"""Messages to columns of ticks. Kernels read the usual spellings, and `schemas.ticks.Tick` judges all the rest."""

from .decoder import DecodedTicks, TickDecoder

__all__ = ["DecodedTicks", "TickDecoder"]
