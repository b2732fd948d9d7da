"""An export of every version must keep importing, and one that is not whole must be refused. Never rewrite the files.

`export-1/export` is of an app of two partitions, with the library of `version-1`, a watch, anomalies, an event, a known
value, a relay and nine unread ticks. Its series `reset` was reset after 100 ticks, and `deleted` was deleted.
`records.jsonl` has what that app went on to publish for `ticks.jsonl`, less the evidence.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from formats.test_stored_formats import read_json_lines, within_rounding
from mined import run
from streams.harness import PartitionHarness
from streams.rig import App

from tercet.schemas.export import EXPORT_VERSION
from tercet.streams.bars_index import decode_index
from tercet.streams.kafka.consume import TopicReader
from tercet.streams.registry import read_registry
from tercet.streams.relay_positions import read_relay_positions
from tercet.streams.worker.partition import PartitionConfig

HERE = Path(__file__).parent
EXPORT = HERE / "export-1" / "export"


@pytest.mark.parametrize("version", range(1, EXPORT_VERSION + 1))
def test_a_stored_export_carries_on_as_its_app_did(version, broker, tmp_path, capsys):
    folder = HERE / f"export-{version}"
    with App(broker.address, tmp_path, partitions=1) as app:
        status, _, err = run(capsys, "import", folder / "export", *app.flags)
        assert status == 0, err
        assert "4 series, 442 bars, 1 library and 9 unread ticks" in err
        registry = read_registry(app.kafka)
        state = dict(TopicReader(app.kafka, "state").items())
        unread = list(TopicReader(app.kafka, "ticks").items())
        bars = app.read("bars")
        [relay] = read_relay_positions(app.cluster)
    assert (relay.name, relay.offsets, bool(relay.source_broker)) == ("meters", [1], True)
    assert b"watch/dip" in registry.records
    assert {b"events/*", b"known/north", b"anomalies/north", b"watches/north"} <= state.keys()
    assert {bar["series"] for bar in bars} == {"north", "süd", "reset", "*"}
    since_reset = bars[decode_index(state[b"index/reset"]).reset_offset :]
    assert (since_reset[0]["series"], since_reset[0]["time"]) == ("reset", "2021-01-01T01:40:00Z")

    library = registry.get(*registry.newest_first())
    config = PartitionConfig("pumps", library.layout, 2_000_000, partitions=1, max_series=100, abstentions=False)
    harness = PartitionHarness(tmp_path / "store", config, library)
    harness.store.apply(state.items(), 1)
    harness.restart()
    harness.take(*unread, *((tick["series"].encode(), tick) for tick in read_json_lines(folder / "ticks.jsonl")))
    found = [
        {"topic": topic} | record
        for topic in ("decisions", "outcomes")
        for record in sorted(harness.records(topic), key=lambda record: (record["series"], record["time"]))
    ]
    expected = read_json_lines(folder / "records.jsonl")
    assert len(found) == len(expected) > 100
    for record, stored in zip(found, expected, strict=True):
        assert {name: record[name] for name in stored} == within_rounding(stored)


def test_an_export_is_written_as_it_is_stored(broker, tmp_path, capsys):
    """If this fails, the format has changed: raise EXPORT_VERSION and add a folder."""
    stored = HERE / f"export-{EXPORT_VERSION}" / "export"
    with App(broker.address, tmp_path, partitions=2) as app:
        for words in ("import", stored), ("export", tmp_path / "again"):
            status, _, err = run(capsys, *words, *app.flags)
            assert status == 0, err

    def contents(folder):
        tables = {
            kind: pl.read_parquet(folder / kind / "*.parquet").sort(order)
            for kind, order in {"bars": ["series", "time"], "ticks": ["key", "text"]}.items()
        }
        state = pl.read_parquet(folder / "state" / "*.parquet").filter(pl.col("kind") != "index")
        tables["state"] = state.sort("partition", "kind", "series", "page")
        files = [*folder.glob("*/*.jsonl"), *folder.glob("*/*.tercet")]
        return (
            {kind: (table.schema, table.to_dicts()) for kind, table in tables.items()},
            {path.relative_to(folder): sorted(path.read_bytes().splitlines()) for path in files},
            json.loads((folder / "manifest.json").read_text()).keys(),
        )

    assert contents(tmp_path / "again") == contents(stored)


def test_an_export_that_is_not_whole_is_refused_before_anything_is_written(broker, tmp_path, capsys):
    copy = shutil.copytree(EXPORT, tmp_path / "copy")
    app = "never-imported"

    def refusal(*flags):
        status, _, err = run(capsys, "import", copy, "--broker", broker.address, "--app", app, *flags)
        assert status == 1
        return err

    for path in [path for path in copy.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        middle = len(whole) // 2
        for damaged in whole[:middle], whole[:middle] + b"\1" + whole[middle + 1 :], None:
            path.unlink()
            if damaged:
                path.write_bytes(damaged)
            assert path.name in refusal()
        path.write_bytes(whole)

    manifest = json.loads((EXPORT / "manifest.json").read_text())
    for change, cause in ({"files": manifest["files"][1:]}, "has been changed"), ({"version": 99}, "upgrade"):
        (copy / "manifest.json").write_text(json.dumps(manifest | change))
        assert cause in refusal()
    shutil.copy(EXPORT / "manifest.json", copy)
    assert "cannot be called 'value'" in refusal("--channels", "value")
    with App(broker.address, tmp_path) as other:
        assert not [name for name in other.admin.list_topics() if name.startswith(app)]
        assert "nothing to export" in run(capsys, "export", tmp_path / "empty", *other.flags)[2]
    assert not (tmp_path / "empty").exists()
