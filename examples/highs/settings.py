"""The task's flags. Every command imports this file, so it must not import numpy."""

from pydantic import Field

from tercet.schemas.settings import Layout, SettingsGroup


class Highs(SettingsGroup):
    """What counts as a new high."""

    high_margin: float = Field(0.0, ge=0)
    """By how much a close must exceed the last high."""

    def lookback(self, layout: Layout) -> int:
        """How many of the latest B bars the task reads."""
        return 1
