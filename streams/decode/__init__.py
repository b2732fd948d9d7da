"""Decodes JSON messages into columns of ticks.

`scanner` reads the usual spellings in compiled code. `decoder` passes all else to the schema, `schemas.ticks.Tick`.
`bar_scanner` reads the bars topic with the same steps.
"""

from .decoder import DecodedTicks, TickDecoder, distinct_keys, join_messages, with_keys

__all__ = ["DecodedTicks", "TickDecoder", "distinct_keys", "join_messages", "with_keys"]
