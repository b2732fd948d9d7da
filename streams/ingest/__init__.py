"""`tercet ingest`: relays a topic that someone else owns into the ticks topic, exactly once.

`relay` runs the loop. `formats` opens each message, `extract` turns it into ticks, and `collisions` checks that no two
sources end up in one series. `merge` buffers the partitions, and `ordering` chooses which ticks leave next.
"""

from .relay import ingest
from .source import Start

__all__ = ["Start", "ingest"]
