"""Decodes JSON messages into columns of ticks.

`scanner` reads the usual spellings in compiled code. `decoder` passes all else to the schema, `schemas.ticks.Tick`.
"""

from .decoder import DecodedTicks, TickDecoder

__all__ = ["DecodedTicks", "TickDecoder"]
