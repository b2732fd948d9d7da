"""The index of the bars topic: what is read through it is what the whole topic holds, and does not grow with age."""

import json
import random

import numpy as np
import pytest

from tercet.schemas.settings import Layout
from tercet.schemas.time import MINUTE_US, iso
from tercet.streams import bars_index
from tercet.streams.bars_index import BarsWanted, IndexBuilder, ReadPlan, SeriesIndex, encode_index, has_enough
from tercet.streams.bars_topic import BarArchive
from tercet.streams.kafka.batches import Messages

LAYOUT = Layout(layers="4m,2m,1m", channels="slow")
WANTED = 40


@pytest.fixture(autouse=True)
def small_extents(monkeypatch):
    monkeypatch.setattr(bars_index, "_MIN_EXTENT_OFFSETS", 16)
    monkeypatch.setattr(bars_index, "_EXTENT_OFFSETS_PER_SERIES", 1)
    monkeypatch.setattr(bars_index, "_MAX_SKIPPED_OFFSETS", 4)


def bar(series, minute, value, slow=None):
    """With no value, a retraction."""
    times = {"time": iso(minute * MINUTE_US), "end": iso((minute + 1) * MINUTE_US)}
    record = {"version": 1, "series": series, **times, "count": int(value is not None), "close": value}
    return series.encode(), json.dumps(record | {"channels": {"slow": slow}}).encode()


def messages_of(log, offsets):
    data = b""
    spans = []
    for offset in offsets:
        key, value = log[offset]
        spans.append((offset, len(data), len(data) + len(key), len(data) + len(key), len(data) + len(key + value)))
        data += key + value
    return Messages(data, np.array(spans, np.int64).reshape(-1, 5))


def index_of(log, end, step=300):
    """Indexes a log up to `end`, in several jobs."""
    index = {}
    for first in range(0, end, step):
        builder = IndexBuilder(LAYOUT, is_own=lambda key: True)
        builder.add(messages_of(log, range(first, min(first + step, end))))
        index |= {key: builder.updated(key, index.get(key, SeriesIndex())) for key in builder.changed_keys()}
    return index


def read(log, index, indexed, wanted):
    """Returns the archive, and how many records were read. Like a worker, it reads more until it has enough."""
    count = 0
    for margin in 4 ** np.arange(8):
        archive = BarArchive(LAYOUT)
        plan = ReadPlan(archive)
        for key, (bars, from_us) in wanted.items():
            plan.include(key, index.get(key, SeriesIndex()), BarsWanted(bars * margin, from_us), indexed, True)
        for offsets in plan.ranges(0, indexed, len(log)):
            archive.add_items(plan.items(messages_of(log, offsets)))
            count += len(offsets)
        if has_enough(archive, wanted):
            return archive, count
    raise AssertionError("reading everything was not enough")


def naive_closes(log, key):
    closes = {}
    for own, value in log:
        if own == key and not value:
            closes = {}
        elif own == key:
            record = json.loads(value)
            closes[record["time"]] = record["close"]
    return sorted((time, close) for time, close in closes.items() if close is not None)


def awkward_log(rng):
    """Live bars of busy and sparse series, among amendments, late history, corrections, retractions and deletes."""
    log = []
    for minute in range(1000, 1400):
        for series, share in ("a", 1), ("b", 0.9), ("sparse", 0.05):
            if rng.random() < share:
                log += [bar(series, minute, rng.random()) for _ in range(rng.choice([1, 1, 1, 2]))]
        series = rng.choice(["a", "b", "sparse"])
        past = range(first := rng.randrange(minute), min(first + rng.choice([3, 60, 200]), minute))
        match rng.randrange(150):
            case 0 | 1:
                log += [bar(series, each, rng.random()) for each in past]
            case 2:
                log += [bar(series, each, None) for each in range(minute - 50, minute)]
            case 3:
                log.append((series.encode(), b""))
    return log


@pytest.mark.parametrize("seed", range(12))
def test_the_bars_read_are_the_latest_that_the_whole_log_holds(seed):
    rng = random.Random(seed)
    log = awkward_log(rng)
    indexed = len(log) - rng.randrange(100)
    from_us = rng.choice([bars_index.FOREVER, 1300 * MINUTE_US])
    wanted = dict.fromkeys(rng.sample([b"a", b"b", b"sparse"], 2), BarsWanted(WANTED, from_us))
    archive, _ = read(log, index_of(log, indexed), indexed, wanted)
    assert set(archive.names) <= {key.decode() for key in wanted}
    for key in wanted:
        bars = archive.of_series([key.decode()]).bars()
        found = list(zip(map(iso, bars.start_us.tolist()), bars.values[:, 5].tolist(), strict=True))
        expected = naive_closes(log, key)
        later = sum(from_us != bars_index.FOREVER and time >= iso(from_us) for time, _ in expected)
        assert len(found) >= min(len(expected), WANTED + later)
        assert found == expected[len(expected) - len(found) :]


def test_ten_times_the_history_is_no_more_to_read_or_to_store():
    def costs(minutes):
        """The history is backfilled after the live bars, and one covariate has ticked only at its start."""
        live = [bar(series, minute, 1.0) for minute in range(minutes, minutes + 60) for series in "ab"]
        old = [bar(series, minute, 2.0, 7.0 if minute == 3 else None) for minute in range(minutes) for series in "ab"]
        log = live + old
        index = index_of(log, len(log))
        archive, count = read(log, index, len(log), {b"a": BarsWanted(100)})
        assert archive.bars().values[0, 6] == 7
        return np.array([count, len(encode_index(index[b"a"]))])

    assert (costs(5000) < 1.3 * costs(500)).all()


def test_few_of_a_backfilled_series_bars_are_read_though_one_extent_has_room_for_all(monkeypatch):
    monkeypatch.undo()
    log = [bar("a", minute, 1.0) for minute in range(20_000)]
    _, count = read(log, index_of(log, len(log), step=len(log)), len(log), {b"a": BarsWanted(100)})
    assert count < 2000
