"""The records of the state topic that say how to read the rest. Only workers read them."""

from pydantic import BaseModel

from .settings import Layout

STATE_VERSION = 1
"""Covers the bytes of a series too: raise it with any change to the rows of the resampler or the windows."""


class Versioned(BaseModel):
    version: int = STATE_VERSION


class Charter(Versioned):
    """What all of an app's state was built under. It is the first record of the state topic's first partition."""

    layout: Layout
    partitions: int
    ticks_topic_id: str


class Progress(Versioned):
    """Where one partition stands. It is written with every checkpoint."""

    offset: int
    """Of the next tick."""
    series: int = 0
    """How many the partition has ever had."""
    holes: int = 0
    """How often ticks were deleted unread. Windows that were saved before the latest hole start afresh."""
