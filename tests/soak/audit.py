"""Compares every record that the soak's apps have written with what it should be, in three ways.

One partition is given the same messages, deletes, resets and corrections, with no broker and no crash: all records must
equal its. A series' records must also equal `replay`'s until a fault that leaves a trace, and its bars those of a naive
fold of its right ticks.
"""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

import polars as pl
from soak.plant import CONTROL, libraries
from streams.harness import NOW_US, PartitionHarness
from streams.producers import MINUTE, assert_bars
from streams.scenario import assert_same, by_series

from tercet.miner.history import read_history
from tercet.miner.runner import replay_sources, run_standalone
from tercet.models.standalone import TaskSetup, build_standalone
from tercet.models.task_set import TaskSet
from tercet.schemas.control import SeriesChange, series_hash
from tercet.schemas.settings import Columns, Extras, Options
from tercet.schemas.tasks import OPTIONAL_TASKS, STANDALONE_TASKS, TASKS
from tercet.streams.bars_topic import BarArchive, BarLimit, bars_to_fill, encode_bars
from tercet.streams.tail import read_messages
from tercet.streams.worker.partition import PartitionConfig

TOPICS = [*TASKS, "outcomes"]


class Reference:
    """The partition that meets no fault. Series are independent, so only the order within each matters."""

    def __init__(self, folder, app):
        self.layout = libraries()[0].layout
        config = PartitionConfig(app, self.layout, 2_000_000, partitions=1, max_series=10_000, abstentions=True)
        setups = {task: TaskSetup.of(task, self.layout, Options({}), CONTROL) for task in STANDALONE_TASKS}
        self.standalone = {task: build_standalone(task, setup) for task, setup in setups.items()}
        self.harness = PartitionHarness(folder, config, standalone=self.standalone)
        task_sets = (TaskSet.of(self.layout, library, OPTIONAL_TASKS) for library in libraries())
        self.harness.task_set, *self.harness.other_task_sets = task_sets
        self.bars = []
        """All that it has written to the bars topic. The harness keeps only those that windows may be built from."""
        self._waiting = []

    def send(self, key, message):
        self._waiting.append((key, message))

    def catch_up(self):
        stored = self.harness.topics["bars"]
        count = len(stored)
        if self._waiting:
            self.harness.take(*self._waiting)
        self._waiting = []
        self.bars += (json.loads(value) for _, _, value, _ in stored[count:])

    def change(self, action, key):
        self.catch_up()
        fields = {"id": uuid4().hex, "series": [series_hash(key)], "time": datetime.now(UTC)}
        self.harness.partition.apply_change(
            SeriesChange(version=1, action=action, ticks_topic_id="", offsets=[0], **fields)
        )
        self.harness.commit()
        self.harness.topics["bars"] = [record for record in self.harness.topics["bars"] if record[1] != key]

    def correct(self, key, frame):
        self.catch_up()
        bars = read_history([frame], self.layout, Columns(), Extras()).bars.without_marks()
        stored = self.harness.topics["bars"]
        stored += ((0, key, value, ()) for value in encode_bars(bars, [key.decode()], self.layout))
        lookbacks = (task.lookback for task in self.standalone.values())
        archive = BarArchive(self.layout, BarLimit(max(bars_to_fill(self.layout, self.layout), *lookbacks)))
        archive.add(value for _, own, value, _ in stored if own == key)
        self.harness.partition.rebuild([key], archive, NOW_US, self.standalone, corrected=[key])
        self.harness.commit()

    def rename(self, app):
        self.catch_up()
        self.harness.config = replace(self.harness.config, app=app)
        self.harness.restart()


class Audit:
    """Reads the apps' topics as they were written, one app after the other, so deleted series count too."""

    def __init__(self, apps, sensors, reference):
        self._apps = apps
        self._sensors = sensors
        self._reference = reference
        self._deleted = {sensor.name for sensor in sensors if any(each.began_with == "delete" for each in sensor.lives)}
        self.records = {topic: [json.loads(each.value) for each in self._messages(topic)] for topic in TOPICS}

    def check_that_deleted_series_are_not_cited(self, since):
        """`since` has, for each deleted series, the time of each steady sensor's last tick when the command ended."""
        for record in self.records["decisions"]:
            for episode in (record.get("evidence") or {}).get("episodes", ()):
                if latest := since.get(episode["series"], {}).get(record["series"]):
                    assert record["time"] <= latest, record

    def check_against_the_reference(self, imported_bars):
        """`imported_bars` has, by app and partition, how many bars an import wrote."""
        for topic in TOPICS:
            expected = self._reference.harness.records(topic)
            assert expected, f"the soak makes no {topic}"
            assert_same(topic, self._comparable(self.records[topic]), self._comparable(expected))
        to_skip = Counter(imported_bars)
        bars = []
        for app in self._apps:
            for message in read_messages(app.kafka, "bars", lambda: True):
                to_skip[app.kafka.app, message.partition] -= 1
                if message.value and to_skip[app.kafka.app, message.partition] < 0:
                    bars.append(json.loads(message.value))
        written = by_series(bar for bar in bars if not bar.get("backfilled"))
        assert_same("bars", written, by_series(self._reference.bars))
        rejects = Counter((dict(each.headers)["reason"].decode(), each.value) for each in self._messages("rejects"))
        assert rejects == Counter(self._reference.harness.rejects())
        counts = Counter(text for _, text in rejects.elements())
        assert all(counts[text] == 1 for sensor in self._sensors for text in sensor.refused)

    def check_against_replay(self):
        """Returns how many records were compared. Ids are not, as they depend on the app's name."""
        found = {topic: self._comparable(records, has_ids=False) for topic, records in self.records.items()}
        count = 0
        for sensor in self._sensors:
            for life in sensor.lives:
                if life.began_with == "reset":  # it keeps its events and its open calls
                    continue
                ticks = sensor.right_ticks(life).filter(pl.col("time").dt.epoch("us") <= life.disturbed_from_us)
                for topic, records in self._replay(ticks).items():
                    whole = (each for each in records if not each.get("closed_by_heartbeat"))
                    expected = self._comparable(whole, has_ids=False)[sensor.name]
                    own = found[topic][sensor.name]
                    start = own.index(expected[0]) if expected else 0
                    assert_same(topic, {sensor.name: own[start : start + len(expected)]}, {sensor.name: expected})
                    count += len(expected)
        return count

    def check_bars(self):
        bars = by_series(self._apps[-1].read("bars"))
        for sensor in self._sensors:
            since = max(place for place, life in enumerate(sensor.lives) if life.began_with != "reset")
            ticks = sensor.right_ticks(*sensor.lives[since:])
            right = [(us, [value]) for us, value in zip(ticks["time"].dt.epoch("us"), ticks["value"], strict=True)]
            assert_bars(bars[sensor.name], sensor.name, right, MINUTE)

    def _messages(self, kind):
        return (message for app in self._apps for message in read_messages(app.kafka, kind, lambda: True))

    def _replay(self, ticks):
        records = defaultdict(list)
        for batch in replay_sources([ticks], libraries(), Options({}), None, True, OPTIONAL_TASKS):
            for task, output in batch.items():
                records[task] += output.records
                records["outcomes"] += output.outcomes
        history = read_history([ticks], self._reference.layout, Columns(), Extras())
        for name, task in self._reference.standalone.items():
            for output in run_standalone(history, self._reference.layout, task):
                records[name] += output.records
        return records

    def _comparable(self, records, has_ids=True):
        """By series. The moment from which a deleted series is no longer cited is not fixed."""
        grouped = defaultdict(list)
        for record in records:
            record = record | {name: True for name in ("id", "alarm") if name in record and not has_ids}
            if evidence := record.get("evidence"):
                episodes = [each for each in evidence["episodes"] if each["series"] not in self._deleted]
                record["evidence"] = evidence | {"episodes": episodes}
            grouped[record["series"]].append(record)
        return grouped
