"""The settings that `regimes fit` takes from a labelled series when it is not given them."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Any

import numpy as np

from ...models.bars.grid import local_us, make_grid
from ...schemas.settings import Columns, Feed, Layout, Options
from ...schemas.settings.regimes import LONGEST_TRAIL
from ...schemas.spans import DAY_US, HOUR_US, Span
from ...schemas.times import from_us
from ..files.formats import reading
from ..files.labels import find_label, read_label_changes
from ..files.proposal import propose
from ..files.reader import open_tables
from ..files.roles import ValueNeededError, find_series
from ..files.rows import RowReader

_FEWEST_CHANGES, _FEWEST_BARS_A_DAY = 6, 4


def missing_settings(sources: Sequence[Any], step: str | None, options: Options) -> dict[str, Any]:
    """By the names of their flags, `step` among them."""
    given, found = options.given, dict[str, Any]()
    if "label" not in given:
        found["label"] = find_label(sources, options.get(Columns))
    label = str((found | given)["label"])
    if "value" not in given:
        value, *others = _number_columns(sources, options.get(Columns), options.get(Feed), label)
        found |= {} if value == "value" else {"value": value}
        found |= {"channels": ",".join(others)} if others and "channels" not in given else {}
    options = Options(found | given)
    columns, feed = options.get(Columns), options.get(Feed)
    if step is None:
        with redirect_stderr(io.StringIO()):  # the reader's notes come again when the bars are read
            step = found["step"] = str(propose(list(sources), columns, feed).step)
    if "regime_every" not in given:
        daily = _daily(read_label_changes(sources, columns, feed, label), Layout.of_step(step, options))
        if "session_start" not in given or "session_start" not in daily:
            found |= {name: value for name, value in daily.items() if name not in given}
    return found


def _number_columns(sources: Sequence[Any], columns: Columns, feed: Feed, label: str) -> list[str]:
    """The value's column or, if several could be it, all of those."""
    tables = open_tables(sources, columns)
    try:
        with reading(tables[0].label):
            return [tables[0].name(RowReader(tables[0], columns, feed, find_series(tables, columns), label).values[0])]
    except ValueNeededError as needed:
        if not needed.candidates:
            raise
        return needed.candidates


def _daily(changes: list[tuple[str, str, int]], layout: Layout) -> dict[str, Any]:
    """If labels change at one time of day, give or take daylight saving, then they label days."""
    step, day = layout.layers.step, Span(DAY_US)
    firsts = {series: time_us for series, _, time_us in reversed(changes)}
    times_us = np.unique([time_us for series, _, time_us in changes if time_us != firsts[series]])
    if len(times_us) < _FEWEST_CHANGES or not _FEWEST_BARS_A_DAY <= day.count_of(step) <= LONGEST_TRAIL:
        return {}
    if np.quantile(np.diff(times_us), 0.25) < DAY_US - HOUR_US:  # such as a rush hour, which starts and ends each day
        return {}
    clock_us = local_us(make_grid(day, layout.timezone), times_us) % DAY_US // step.us * step.us
    usual_us = np.bincount(clock_us // step.us).argmax() * step.us
    if np.isin((clock_us - usual_us) % DAY_US, (0, HOUR_US, DAY_US - HOUR_US)).mean() < 0.9:
        return {}
    start = {"session_start": from_us(int(usual_us)).time().isoformat()} if usual_us != layout.session_start_us else {}
    return {"regime_every": str(day), "regime_window": day.count_of(step)} | start
