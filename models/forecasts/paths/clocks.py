"""Finds out whether series that are stamped in UTC follow a clock with daylight saving time.

Their daily shape then moves by an hour twice a year, which blurs the profile and spoils the weeks after each change.
"""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from ....schemas.library.paths import DAYLIGHT_SAVING_ZONES
from ....schemas.time import DAY_US, HOUR_US, SECOND_US
from ...bars.grid import Grid, clock_changes
from ...bars.windows import BarSeries

_FEWEST_DAYS = 5  # on each side of the clock's changes
_HOURS = 4  # over which changes are taken. Hourly ones would hinge on a few sharp edges, such as a timer's
_WORTHWHILE = 0.05  # the share of those days' misfit that a zone must remove
_MOST_DAYS = 800
_MOST_SERIES = 16


def on_clock(grid: Grid, zone: str | None) -> Grid:
    """The grid with the same borders, whose bars are numbered by the clock of a zone that `find_clock` gave."""
    if zone is None:
        return grid
    changes_us, offsets_us = clock_changes(zone)
    return grid._replace(changes_us=changes_us, offsets_us=offsets_us + grid.offsets_us[0])


def find_clock(lines: Sequence[BarSeries], grid: Grid) -> str | None:
    """The zone under whose clock the series keep most closely to a daily shape, if that is clearly not UTC."""
    if len(grid.changes_us) or grid.periods.size or HOUR_US % grid.step_us:
        return None
    lines = lines[:: -(-len(lines) // _MOST_SERIES)]
    gains = {zone: np.mean([_gain(line, grid.step_us, zone) for line in lines]) for zone in DAYLIGHT_SAVING_ZONES}
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > _WORTHWHILE else None


def _gain(line: BarSeries, step_us: int, zone: str) -> float:
    """How much better the series' changes fit a daily shape on the zone's clock, for each day that it moves."""
    line = line[np.searchsorted(line.ends_us, line.ends_us[-1] - _MOST_DAYS * DAY_US) :]
    lag = _HOURS * HOUR_US // step_us
    places = lag + np.flatnonzero(line.ends_us[lag:] - line.ends_us[:-lag] == _HOURS * HOUR_US)
    changes = line.values[places] - line.values[places - lag]
    hours = line.ends_us[places] // HOUR_US
    days, day_of = np.unique(hours // 24, return_inverse=True)
    clock = ZoneInfo(zone)
    noons = np.clip(days * DAY_US + DAY_US // 2, 0, 1 << 53) // SECOND_US
    is_summer = np.array([bool(datetime.fromtimestamp(noon, clock).dst()) for noon in noons.tolist()], bool)
    moved_days = min(is_summer.sum(), (~is_summer).sum())
    if moved_days < _FEWEST_DAYS or not changes.any():
        return 0.0

    def misfit(slots: np.ndarray) -> float:
        means = np.bincount(slots, changes) / np.maximum(np.bincount(slots), 1)
        return float(np.abs(changes - means[slots]).mean() + 1e-6 * np.abs(changes).mean())

    return float(1 - misfit((hours + is_summer[day_of]) % 24) / misfit(hours % 24)) * len(days) / moved_days
