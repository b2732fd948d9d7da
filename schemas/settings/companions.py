"""Which companion methods are switched on."""

from .base import SettingsGroup


class TaskSwitches(SettingsGroup):
    """`mine` fits those that are on, and `topics` plans for them. A worker writes any that is not switched off."""

    forecasts: bool = False
    """Forecast each next B bar, with a range."""
    regimes: bool = False
    """Say which state each series is in, as learnt from labels."""
    scenes: bool = False
    """Find events that run across a series' channels."""

    @property
    def on(self) -> tuple[str, ...]:
        return tuple(kind for kind, is_on in self if is_on)


COMPANION_KINDS = tuple(TaskSwitches.model_fields)
