"""`tercet ingest`: relays a topic that someone else owns into the ticks topic, exactly once.

`relay` runs the loop, on a `source`, and keeps its `positions`. `translate` turns a fetch into ticks: `decoders` open
each message, `formats` unwraps it, `extract` finds its ticks, and `collisions` checks that no two sources end up in one
series. `merge` buffers the partitions, and `ordering` chooses which ticks leave next. `preview` is the dry run, and
`propose` serves `init --topic`.
"""

from .preview import dry_run
from .relay import ingest
from .source import Start

__all__ = ["Start", "dry_run", "ingest"]
