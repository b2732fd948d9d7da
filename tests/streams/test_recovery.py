"""A damaged local copy of the state, and records deleted from the changelog."""

import os
import random
import shutil

import pytest
from rocksdict import Options, Rdict
from streams.rig import App, parts

from tercet.streams.kafka.consume import TopicReader
from tercet.streams.kafka.produce import produce
from tercet.streams.state_topic import collected_layout
from tercet.streams.worker.store import DamagedStore, StateStore

LAYERS = "--layers", "4m,2m,1m"


def database(folder):
    return Rdict(str(folder), Options(raw_mode=True))


def flip_byte(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0xFF
    path.write_bytes(data)


def minutes(first, last, names=(b"a",)):
    rng = random.Random(first)
    return [(name, {"time": 60 * minute, "value": rng.random()}) for minute in range(first, last) for name in names]


def stored_keys(app, number):
    """The keys that have a value in one partition of the state topic."""
    fetches = TopicReader(app.kafka, "state").read(only_partition=number)
    latest = {key: value for _, messages in fetches for key, value in messages.items()}
    return {key for key, value in latest.items() if value}


def test_a_tombstone_deletes_its_key(tmp_path):
    store = StateStore(database(tmp_path))
    store.apply([(b"open/a", b"1"), (b"open/b", b"2")], 2)
    store.apply([(b"open/a", b""), (b"open/never", b""), (b"applied", b"")], 5)
    assert list(store.scan(b"")) == [(b"open/b", b"2")]
    assert store.changelog_offset == 5


def test_a_folder_without_markers_is_kept(tmp_path):
    with database(tmp_path) as older:
        older.put(b"applied", b"7")
    for applied in (7, 8, 9):
        with database(tmp_path) as opened:
            store = StateStore(opened)
            assert store.changelog_offset == applied
            store.apply([], applied + 1)


def test_a_manifest_cut_anywhere_is_noticed_or_leaves_a_correct_copy(tmp_path):
    records = [(b"key/%d" % number, b"value") for number in range(4)]
    with database(tmp_path / "live") as live:
        store = StateStore(live)
        for count, record in enumerate(records, 1):
            live.flush()
            store.apply([record], count)
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    (manifest,) = (tmp_path / "crashed").glob("MANIFEST-*")
    noticed_only_by_us = 0
    for size in range(0, manifest.stat().st_size, 40):
        folder = shutil.copytree(tmp_path / "crashed", tmp_path / str(size))
        os.truncate(folder / manifest.name, size)
        try:
            opened = database(folder)
        except Exception:
            continue
        with opened:
            try:
                store = StateStore(opened)
                assert list(store.scan(b"")) == records[: store.changelog_offset]
            except DamagedStore:
                noticed_only_by_us += 1
    assert noticed_only_by_us


def test_damaged_folders_and_a_deleted_header_and_progress_change_no_record(app, scenario):
    first, second = parts(scenario.messages, 2)
    app.send(first)
    worker = app.worker()
    app.catch_up()
    worker.stop()
    folders = sorted(worker.data_dir.rglob("state-?.db"))
    (folders[0] / "CURRENT").write_text("junk")
    next(folders[1].glob("MANIFEST-*")).unlink()
    shutil.rmtree(folders[2])
    folders[2].write_text("not a folder")
    (header,) = (key for key in stored_keys(app, 0) if key.startswith(b"charter/"))
    deleted = [(0, header), (0, b"open/unknown"), (1, b"progress"), (2, b"recent/unknown")]
    produce(app.kafka, app.topics.state, [(number, key, None) for number, key in deleted])

    worker.start()
    app.send(second)
    app.catch_up()
    scenario.audit(app)
    assert worker.log.count("Restoring it from") == 3
    assert "going on from the group's offset" in worker.log
    assert b"progress" in stored_keys(app, 1)
    assert any(key.startswith(b"charter/") for key in stored_keys(app, 0))


def test_damage_found_after_the_start_is_repaired_and_a_deleted_series_starts_afresh(broker, tmp_path):
    names = [b"s%03d" % number for number in range(200)]
    with App(broker.address, tmp_path, partitions=1) as app:
        produce(app.kafka, app.topics.state, [(0, b"charter/first", None)])
        app.send(minutes(0, 70, [*names, b"gone"]))
        worker = app.worker(*LAYERS)
        app.catch_up()
        worker.stop()
        assert collected_layout(app.kafka) is not None
        produce(app.kafka, app.topics.state, [(0, key, None) for key in stored_keys(app, 0) if key.endswith(b"/gone")])

        (folder,) = worker.data_dir.rglob("state-0.db")
        with database(folder) as opened:
            opened.compact_range(None, None)
        (table,) = folder.glob("*.sst")
        flip_byte(table, table.stat().st_size // 5)  # among the windows, which are read only when a series ticks
        worker.start()
        worker.wait_for(worker.is_ready)
        assert "damaged" not in worker.log

        app.send(minutes(70, 75, names) + minutes(0, 5, [b"gone"]))
        app.catch_up()
        assert "damaged" in worker.log
        bars = [(bar["series"], bar["time"]) for bar in app.read("bars") if bar["series"] != "gone"]
        assert len(bars) == len(set(bars)) == 73 * len(names)
        assert app.read("rejects") == []  # had the series not been deleted, its ticks would be late


def test_state_with_no_header_stops_the_worker(empty_app):
    produce(empty_app.kafka, empty_app.topics.state, [(2, b"open/a", b"x")])
    assert "has lost its header" in empty_app.worker(*LAYERS).wait_for_failure()


@pytest.mark.soak
def test_deleted_progress_with_no_offset_in_the_group_stops_the_worker(broker, tmp_path):
    with App(broker.address, tmp_path, partitions=1) as app:
        app.send(minutes(0, 10))
        worker = app.worker(*LAYERS)
        app.catch_up()
        worker.stop()
        produce(app.kafka, app.topics.state, [(0, b"progress", None)])
        app.admin.delete_groups([app.kafka.app])
        assert "could be counted twice" in app.worker(*LAYERS).wait_for_failure()
