"""The compiled scanner of the bars topic, against msgspec."""

import random

import numpy as np
import pytest

from tercet.models.bars import NEVER, Bars
from tercet.schemas.settings import Layout
from tercet.schemas.time import MINUTE_US, to_us
from tercet.streams.bars_topic import decode_bars, decode_records, encode_bars, mark_backfilled
from tercet.streams.decode import join_messages
from tercet.streams.decode.bar_scanner import BACKFILLED, CORRECTED, UNREAD, scan_bars
from tercet.streams.kafka.batches import Messages

NAMES = ["north", "süd", "a b/c"]


def written(covariates, count=300):
    """Records with numbers of every size, times on both sides of 1970, and each flag."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((count, 6 + len(covariates))) * 10.0 ** rng.integers(-30, 30, (count, 1))
    values[::2] = rng.standard_normal(values[::2].shape).round(1)
    values[rng.random(values.shape) < 0.1] = np.nan
    values[:, 0] = rng.integers(0, 1000, count)
    starts_us = rng.integers(-(10**7), 10**8, count) * MINUTE_US + rng.choice([0, 1500], count)
    bars = Bars(rng.integers(len(NAMES), size=count), starts_us, starts_us + MINUTE_US, values)
    layout = Layout(layers="4m,2m,1m", channels=covariates)
    records = encode_bars(bars, NAMES, layout, by_heartbeat=rng.random(count) < 0.2)
    records[::3] = [mark_backfilled(record, is_correction=row % 2 == 0) for row, record in enumerate(records[::3])]
    return bars, layout, records


def exact(values):
    """Text that tells -0.0 from 0.0, and makes NaN equal to itself."""
    return [repr(float("nan" if value is None else value)) for value in values]


@pytest.mark.parametrize("covariates", [[], ["heat", "wärme"]])
def test_it_reads_all_that_workers_write_to_the_bit(covariates):
    bars, _, records = written(covariates)
    names, scanned, flags = scan_bars(Messages.of_values(records), covariates)
    assert UNREAD not in scanned.series
    assert [names[number] for number in scanned.series] == [NAMES[number] for number in bars.series]
    assert (scanned.start_us == bars.start_us).all()
    assert (scanned.end_us == bars.end_us).all()
    assert exact(scanned.values.ravel()) == exact(bars.values.ravel())
    assert flags[:, BACKFILLED].tolist() == [b"backfilled" in record for record in records]
    assert "-0.0" in exact(bars.values.ravel())


@pytest.mark.parametrize("covariates", [[], ["heat"]])
def test_what_it_reads_of_damaged_records_is_what_msgspec_reads(covariates):
    chance = random.Random(0)
    pieces = [b"", b"null", b"e999", *(bytes([byte]) for byte in b'0129-+.e"\\,:{} Zz\n')]
    damaged = []
    for record in written(covariates)[2] * 100:
        at = chance.randrange(len(record) + 1)
        damaged.append(record[:at] + chance.choice(pieces) + record[at + chance.choice([0, 1, 1, 4, 300]) :])
    damaged = [text for text in damaged if text.decode(errors="ignore").encode() == text]
    names, scanned, flags = scan_bars(Messages.of_values(damaged), covariates)
    rows = np.flatnonzero(scanned.series != UNREAD)
    assert 1000 < len(rows) < len(damaged) / 2
    for row, bar in zip(rows, decode_records(damaged[row] for row in rows), strict=True):
        assert names[scanned.series[row]] == bar.series
        assert (scanned.start_us[row], scanned.end_us[row]) == (to_us(bar.time), to_us(bar.end))
        assert flags[row, [BACKFILLED, CORRECTED]].tolist() == [bar.backfilled, bar.corrected]
        values = [bar.count, bar.mean, bar.open, bar.high, bar.low, bar.close, *(bar.channels or {}).values()]
        assert exact(scanned.values[row]) == exact(values)


def test_joined_fetches_keep_their_keys_and_values():
    fetches = [Messages.of_values([b"a", b""]), Messages(b"north21.5", np.array([[7, 0, 5, 5, 9]]))] * 2
    assert list(join_messages(fetches).items()) == [item for messages in fetches for item in messages.items()]
    assert join_messages([]).values() == []


def test_records_of_other_spellings_keep_their_places():
    bars, layout, _ = written(["heat"], count=20)
    names = ['with "quotes"', *NAMES[1:]]
    last_ticks_us = np.where(np.arange(20) % 4 == 0, bars.start_us, NEVER)
    records = encode_bars(bars, names, layout, last_ticks_us=last_ticks_us)
    decoded = decode_bars(Messages.of_values(records), ["heat"])
    assert list(decoded.unusual) == np.flatnonzero((bars.series == 0) | (last_ticks_us != NEVER)).tolist()
    assert [decoded.names[number] for number in decoded.bars.series] == [names[number] for number in bars.series]
    assert (decoded.bars.start_us == bars.start_us).all()
    assert exact(decoded.bars.values.ravel()) == exact(bars.values.ravel())
