"""A partition that has every kind of key, under libraries that have every optional part.

Run from the folder `tests` as `python -m formats.every_task`, it writes the files of `FOLDER`. Do that only for a
format that has not been released. For a new one, name another folder.
"""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl
from soak.plant import CONTROL, MINING, QUESTIONS, WATCHES, Sensor, ticks_of
from streams.harness import PartitionHarness
from streams.test_bars_index import messages_of

from tercet.miner import mine
from tercet.models.standalone import TaskSetup, build_standalone
from tercet.models.task_set import TaskSet
from tercet.schemas.control import SeriesChange, series_hash
from tercet.schemas.library import Library
from tercet.schemas.settings import Options
from tercet.schemas.tasks import OPTIONAL_TASKS, STANDALONE_TASKS, TASKS
from tercet.schemas.time import iso
from tercet.streams.bars_index import IndexBuilder, SeriesIndex, encode_index
from tercet.streams.worker.partition import PartitionConfig
from tercet.streams.worker.state_format import INDEX_PREFIX

FOLDER = Path(__file__).with_name("version-3") / "every-task"
TOPICS = [*TASKS, "outcomes"]


def read(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


def stored_libraries(scratch):
    (scratch / "libraries.tercet").write_bytes(read("libraries.tercet"))
    return Library.load_all(scratch / "libraries.tercet")


def harness_for(libraries, folder):
    layout = libraries[0].layout
    config = PartitionConfig("app", layout, lateness_us=2_000_000, partitions=1, max_series=100, abstentions=False)
    standalone = {
        task: build_standalone(task, TaskSetup.of(task, layout, Options({}), CONTROL)) for task in STANDALONE_TASKS
    }
    harness = PartitionHarness(folder, config, standalone=standalone)
    harness.task_set, *harness.other_task_sets = (TaskSet.of(layout, each, OPTIONAL_TASKS) for each in libraries)
    return harness


def build_state(harness, messages):
    """Takes the messages, indexes their bars, resets a series, and returns the state."""
    harness.take(*messages)
    log = [(key, value) for _, key, value, _ in harness.topics["bars"]]
    builder = IndexBuilder(harness.config.layout, is_own=lambda key: True)
    builder.add(messages_of(log, range(len(log))))
    entries = {key: builder.updated(key, SeriesIndex()) for key in builder.changed_keys()}
    harness.partition.write({INDEX_PREFIX + key: encode_index(entry) for key, entry in entries.items()})
    harness.commit()
    fields = {"id": "1", "series": [series_hash(b"reset")], "ticks_topic_id": "", "offsets": [0]}
    harness.partition.apply_change(SeriesChange(version=1, action="reset", time=datetime.now(UTC), **fields), len(log))
    harness.commit()
    return dict(harness.store.scan(b""))


def _mine():
    history = ticks_of("a", 30, seed=0).with_columns(price=pl.col("value").shift(-8).round(0))
    questions = {name: QUESTIONS[name] for name in ("soon", "high")}
    settings = MINING | {"questions": questions, "episodes": 128, "known": "price", "holidays": "US"}
    return list(mine(history, **settings, watches=WATCHES[0]).values())


def _messages():
    """Those before the state and those after it. The first end with a heartbeat, just after an anomaly."""
    sensor = Sensor("a", seed=0, scenes=8)
    ticks = [(b"a", message) for message in sensor.take(1000)]
    times = [iso(time_us) for time_us in sensor.times_us]
    prices = sensor.frame["value"].shift(-8).round()
    known = [(b"a", {"time": times[row], "known": {"price": prices[row]}}) for row in range(0, 1100, 4)]
    others = [
        (b"*", {"time": times[5], "event": "holiday"}),
        (b"a", b"junk"),
        *((b"young", message) for _, message in ticks[:3]),
        *((b"reset", message) for _, message in ticks[:20]),
    ]
    heartbeat = (b"a", {"time": iso(sensor.times_us[704] - 10_000_000), "heartbeat": True})
    before = [*known, *others, *ticks[:701], heartbeat]
    after = [*ticks[701:], *((b"young", each) for _, each in ticks[3:9])]
    return [(key, each if isinstance(each, bytes) else json.dumps(each).encode()) for key, each in before], after


def _write(scratch):
    Library.save_all(_mine(), scratch / "libraries.tercet")
    harness = harness_for(Library.load_all(scratch / "libraries.tercet"), scratch / "store")
    before, after = _messages()
    state = build_state(harness, before)
    harness.topics.clear()
    harness.take(*after)
    files = {
        "libraries.tercet": (scratch / "libraries.tercet").read_bytes(),
        "messages.msgpack": msgspec.msgpack.encode([before, after]),
        "state.msgpack": msgspec.msgpack.encode(state),
        "records.json": msgspec.json.encode({topic: harness.records(topic) for topic in TOPICS}),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, data in files.items():
        (FOLDER / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        _write(Path(folder))
