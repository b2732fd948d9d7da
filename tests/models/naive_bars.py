"""Slow, obvious implementations of the grid, the resampler and the windows. They share no code with the real ones."""

import math
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import NamedTuple
from zoneinfo import ZoneInfo

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FIRST_MONDAY = datetime(1970, 1, 5, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

AGGREGATORS = {
    "mean": lambda values: math.fsum(values) / len(values),
    "sum": math.fsum,
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
}


def us(text):
    """An ISO 8601 time in microseconds since the epoch."""
    return (datetime.fromisoformat(text) - EPOCH) // MICROSECOND


def borders(first, last, step, zone, session=0):
    """Walks the local clock a quarter of an hour at a time, and returns the times at which it enters another bar."""

    def bar_and_offset(time):
        local = (EPOCH + time * MICROSECOND).astimezone(ZoneInfo(zone))
        clock = local.replace(tzinfo=UTC) - session * MICROSECOND
        if step.months:
            return ((clock.year - 1970) * 12 + clock.month - 1) // step.months, local.utcoffset()
        origin = FIRST_MONDAY if str(step).endswith("w") else EPOCH
        return (clock - origin) // (step.us * MICROSECOND), local.utcoffset()

    found = []
    for time in range(first, last, 15 * MINUTE):
        bar_before, offset_before = bar_and_offset(time - 1)
        bar, offset = bar_and_offset(time)
        if bar != bar_before or offset_before - offset >= step.us * MICROSECOND:
            found.append(time)
    return found


def bars(ticks, step, aggregates=()):
    """Turns one series' (time, values), in order of arrival, into rows of start, count, mean, OHLC and covariates."""
    rows = []
    for number, inside in groupby(sorted(ticks, key=lambda tick: tick[0]), lambda tick: tick[0] // step):
        channels = zip(*(values for _, values in inside), strict=True)
        target, *others = ([value for value in channel if not math.isnan(value)] for channel in channels)
        if target:
            summary = [AGGREGATORS["mean"](target), target[0], max(target), min(target), target[-1]]
        else:
            summary = [math.nan] * 5
        covariates = [
            AGGREGATORS[aggregate](values) if values else math.nan
            for aggregate, values in zip(aggregates, others, strict=True)
        ]
        rows.append([number * step, len(target), *summary, *covariates])
    return rows


class Bar(NamedTuple):
    start: int
    count: int
    open: float
    high: float
    low: float
    close: float
    channels: list[float]
    """The target's mean, then each covariate."""


def closes(rows, c_step, b_step, a_bars, points, max_gap, aggregates=()):
    """From one series' `bars`: the time, the age, the windows (layer, point, channel) and the bar of each B close."""
    found = []
    c_history = []
    b_history = []
    for number, inside in groupby(_c_bars(rows, aggregates), lambda bar: bar.start // b_step):
        c_bars = list(inside)
        if c_history and c_bars[0].start - (c_history[-1].start + c_step) > max_gap:
            c_history = []
            b_history = []
        b_bar = _merge(c_bars, aggregates)
        c_history += c_bars
        b_history.append(b_bar)
        layers = [(b_history, a_bars), (b_history, 1), (c_history, 1)]
        windows = [_window(history, bars_per_point, points, aggregates) for history, bars_per_point in layers]
        summary = [b_bar.count, b_bar.channels[0], b_bar.open, b_bar.high, b_bar.low, b_bar.close]
        found.append(((number + 1) * b_step, len(b_history), windows, summary))
    return found


def _c_bars(rows, aggregates):
    """The bars that have a tick of the target. A covariate without a tick keeps its last value, or sums to 0."""
    known = [math.nan] * len(aggregates)
    for start, count, mean, first, high, low, close, *covariates in rows:
        for index, (value, aggregate) in enumerate(zip(covariates, aggregates, strict=True)):
            if not math.isnan(value):
                known[index] = value
            elif aggregate == "sum":
                known[index] = 0.0
        if count:
            yield Bar(start, count, first, high, low, close, [mean, *known])


def _merge(parts, aggregates):
    count = sum(part.count for part in parts)
    channels = []
    for channel, aggregate in enumerate(("mean", *aggregates)):
        if aggregate == "mean":
            channels.append(math.fsum(part.channels[channel] * part.count for part in parts) / count)
        else:
            channels.append(AGGREGATORS[aggregate]([part.channels[channel] for part in parts]))
    high = max(part.high for part in parts)
    low = min(part.low for part in parts)
    return Bar(parts[0].start, count, parts[0].open, high, low, parts[-1].close, channels)


def _window(history, bars_per_point, points, aggregates):
    stops = range(len(history), bars_per_point - 1, -bars_per_point)[:points]
    known = [_merge(history[stop - bars_per_point : stop], aggregates).channels for stop in reversed(stops)]
    return [[math.nan] * (1 + len(aggregates))] * (points - len(known)) + known
