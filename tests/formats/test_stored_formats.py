"""Libraries and state of every released format must keep opening, and keep giving the same records.

Each `version-N` folder has a library of format N, a partition's state after the first 150 ticks of `ticks.jsonl`, and
the records that the remaining ticks gave. Releases wrote these files: never rewrite them.

The library of version 2 has forecasts, scenes, and regimes with every member. That of version 3 has forecasts, input
limits and a mined period for each series, and its ticks include an outlier and a change of scale. Version 3 also has
`bars.jsonl`, the bars topic for all of its ticks.
"""

import json
from pathlib import Path

import msgspec
import pytest
from streams.harness import PartitionHarness

from tercet.miner import classify_regimes
from tercet.models.decisions.monitor import MonitorState
from tercet.schemas.library import Library
from tercet.schemas.tasks import OPTIONAL_TASKS
from tercet.streams.worker.partition import PartitionConfig

TICKS_IN_STATE = 150
TOPICS = ("decisions", "outcomes", "forecasts", "regimes", "scenes")

ADDED_SINCE = {"question", "asked"}

# Records are compared whole, except for these fields, which a version's `records.jsonl` does not have.
NOT_STORED = {
    # The file of version 1 kept only a few fields of each record.
    (1, "decisions"): {
        "base_rate",
        "evidence",
        "horizon",
        "probabilities",
        "reference",
        "series",
        "step",
        "target_time",
        "time",
        "version",
    },
    (1, "outcomes"): {"called", "hit", "move", "series", "time", "version", "void"},
    # That of version 2 lacks `evidence` and `segments`, and is older than `closed_by_heartbeat`.
    (2, "decisions"): {"evidence"},
    (2, "forecasts"): {"closed_by_heartbeat"},
    (2, "regimes"): {"closed_by_heartbeat", "segments"},
}
# Changed on purpose since version 2: a novel regime now has a confidence near chance.
CHANGED_IF_NOVEL = {(2, "regimes"): {"confidence", "probabilities"}}


def folder_of(version):
    return Path(__file__).with_name(f"version-{version}")


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def stored_state(version):
    return msgspec.msgpack.decode((folder_of(version) / "state.msgpack").read_bytes())


def stored_ticks(version):
    return [(b"a", tick) for tick in read_json_lines(folder_of(version) / "ticks.jsonl")]


def harness_for(version, folder):
    """An empty partition that runs every task of this version's library."""
    library = Library.load(folder_of(version) / "library.tercet")
    assert library.format_version == version
    config = PartitionConfig(
        "app", library.layout, lateness_us=2_000_000, partitions=1, max_series=100, abstentions=False
    )
    return PartitionHarness(folder, config, library, OPTIONAL_TASKS)


def without(record, fields):
    return {name: value for name, value in record.items() if name not in fields}


def within_rounding(value):
    """Lets a number differ in the fourth decimal, to which some are rounded: processors differ in the last bits."""
    if isinstance(value, dict):
        return {name: within_rounding(item) for name, item in value.items()}
    if isinstance(value, list):
        return [within_rounding(item) for item in value]
    if isinstance(value, float):
        return pytest.approx(value, rel=1e-9, abs=1.5e-4)
    return value


@pytest.mark.parametrize("version", range(1, Library.NEWEST_VERSION + 1))
def test_a_stored_library_and_state_give_the_stored_records(version, tmp_path):
    harness = harness_for(version, tmp_path)
    harness.store.apply(stored_state(version), 1)
    harness.restart()
    harness.take(*stored_ticks(version)[TICKS_IN_STATE:])

    found = [(topic, record) for topic in TOPICS for record in harness.records(topic)]
    expected = read_json_lines(folder_of(version) / "records.jsonl")
    assert len(found) == len(expected) > 20
    for (topic, record), stored in zip(found, expected, strict=True):
        not_stored = NOT_STORED.get((version, topic), set()) | ADDED_SINCE
        changed = CHANGED_IF_NOVEL.get((version, topic), set()) if stored.get("novel") else set()
        assert changed <= record.keys()
        assert without(record, not_stored | changed) == within_rounding(without(stored, changed))


def test_the_state_is_written_as_it_is_stored(tmp_path):
    """If this fails, the state's format has changed: raise STATE_VERSION and add a folder."""
    harness = harness_for(3, tmp_path)
    harness.take(*stored_ticks(3)[:TICKS_IN_STATE])
    written = dict(harness.store.scan(b""))
    stored = dict(stored_state(3))
    # Fitted numbers may differ in their last bits from one processor to another.
    assert len(written.pop(b"forecasts/a")) == len(stored.pop(b"forecasts/a"))
    # A monitor's state may gain fields at its end.
    monitors = [msgspec.msgpack.decode(each.pop(b"standing/a"), type=MonitorState) for each in (written, stored)]
    assert monitors[0] == monitors[1]
    assert written == stored


def test_bars_are_written_as_they_are_stored(tmp_path):
    harness = harness_for(3, tmp_path)
    harness.take(*stored_ticks(3))
    written = [value for _, _, value, _ in harness.topics["bars"]]
    assert written == (folder_of(3) / "bars.jsonl").read_bytes().splitlines()


def test_a_stored_regime_model_gives_the_same_labels():
    windows = folder_of(2) / "windows.tsv"
    found = classify_regimes(windows, folder_of(2) / "regimes.tercet")
    labels = [line.split("\t")[0] for line in windows.read_text().splitlines()]
    assert [record["label"] for record in found] == labels
