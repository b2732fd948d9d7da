"""Messages to columns of ticks. Kernels read the usual spellings, and `schemas.ticks.Tick` judges all the rest."""

from .decoder import Decoded, Decoder

__all__ = ["Decoded", "Decoder"]
