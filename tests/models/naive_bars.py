"""Slow, obvious twins of the grid, the resampler and the windows. They share no code with them."""

import math
from datetime import UTC, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
SECOND = 10**6
MINUTE = 60 * 10**6
HOUR = 3600 * 10**6
DAY = 86400 * 10**6
FOLDS = {"sum": math.fsum, "min": min, "max": max, "last": lambda values: values[-1]}
FOLDS["mean"] = lambda values: math.fsum(values) / len(values)


def us(text):
    return (datetime.fromisoformat(text) - EPOCH) // MICROSECOND


def borders(first, last, step, zone, session=0):
    """Walks the local clock a quarter of an hour at a time, and notes where it enters another bar."""

    def look(time):
        local = (EPOCH + time * MICROSECOND).astimezone(ZoneInfo(zone))
        clock = local.replace(tzinfo=UTC) - session * MICROSECOND
        if step.months:
            return ((clock.year - 1970) * 12 + clock.month - 1) // step.months, local.utcoffset()
        origin = datetime(1970, 1, 5, tzinfo=UTC) if str(step).endswith("w") else EPOCH
        return (clock - origin) // (step.us * MICROSECOND), local.utcoffset()

    found = []
    for time in range(first, last, 15 * MINUTE):
        (bar_before, offset_before) = look(time - 1)
        (bar, offset) = look(time)
        if bar != bar_before or offset_before - offset >= step.us * MICROSECOND:
            found.append(time)
    return found


def bars(ticks, step, aggregates=()):
    """One series' (time, values) in order of arrival, to rows of start, count, mean, OHLC and covariates."""
    rows = []
    for number, inside in groupby(sorted(ticks, key=lambda tick: tick[0]), lambda tick: tick[0] // step):
        target, *others = (
            [v for v in column if not math.isnan(v)] for column in zip(*(t[1] for t in inside), strict=True)
        )
        summary = [FOLDS["mean"](target), target[0], max(target), min(target), target[-1]] if target else [math.nan] * 5
        covariates = [
            FOLDS[how](values) if values else math.nan for how, values in zip(aggregates, others, strict=True)
        ]
        rows.append([number * step, len(target), *summary, *covariates])
    return rows


def occasions(rows, c_step, b_step, a_bars, points, max_gap, aggregates=()):
    """From one series' `bars`: at each B close its time, its age, its windows (layer, point, channel), and its bar."""
    known = [math.nan] * len(aggregates)
    c_bars = []
    for start, count, mean, first, high, low, close, *covariates in rows:
        known = [
            new if not math.isnan(new) else 0.0 if how == "sum" else old
            for old, new, how in zip(known, covariates, aggregates, strict=True)
        ]
        if count:
            c_bars.append(
                {"start": start, "count": count, "channels": [mean, *known], "ohlc": [first, high, low, close]}
            )

    def merged(parts):
        channels = []
        for channel, how in enumerate(("mean", *aggregates)):
            values = [part["channels"][channel] for part in parts]
            counts = [part["count"] for part in parts]
            weighted = math.fsum(v * n for v, n in zip(values, counts, strict=True)) / sum(counts)
            channels.append(weighted if how == "mean" else FOLDS[how](values))
        return {"count": sum(part["count"] for part in parts), "channels": channels}

    def window(history, size):
        newest_first = [history[end - size : end] for end in range(len(history), size - 1, -size)][:points]
        blank = [[math.nan] * (1 + len(aggregates))] * (points - len(newest_first))
        return blank + [merged(part)["channels"] for part in reversed(newest_first)]

    found = []
    c_seen = []
    b_seen = []
    for number, inside in groupby(c_bars, lambda bar: bar["start"] // b_step):
        inside = list(inside)
        if c_seen and inside[0]["start"] - (c_seen[-1]["start"] + c_step) > max_gap:
            c_seen = []
            b_seen = []
        c_seen += inside
        b_seen.append(merged(inside))
        opens, highs, lows, closes = zip(*(bar["ohlc"] for bar in inside), strict=True)
        bar = [b_seen[-1]["count"], b_seen[-1]["channels"][0], opens[0], max(highs), min(lows), closes[-1]]
        windows = [window(b_seen, a_bars), window(b_seen, 1), window(c_seen, 1)]
        found.append(((number + 1) * b_step, len(b_seen), windows, bar))
    return found
