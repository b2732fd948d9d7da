"""What each released format holds must go on opening, and meaning the same. Never write these files again.

Each folder has a library, a partition's state after the first 150 ticks of `ticks.jsonl`, and the records that the
rest then brought. The library of version 2 has forecasts, scenes, and regimes with every member. That of version
3 has forecasts, input limits and a mined period for each series, and its ticks hold a wild value and a change of scale.
"""

import json
from pathlib import Path

import msgspec
import pytest
from streams.test_partition import PartitionHarness

from tercet.miner import classify_regimes
from tercet.schemas.library import Library
from tercet.schemas.settings.companions import COMPANION_KINDS
from tercet.streams.worker.partition import PartitionConfig

EXACT = ("id", "library", "time", "kind", "outcome", "actual", "target_time", "label", "pattern", "novel", "channels")
CLOSE = ("confidence", "value", "lower", "upper", "members")


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("version", range(1, Library.NEWEST_VERSION + 1))
def test_a_stored_library_carries_on_from_stored_state(version, tmp_path):
    stored = Path(__file__).with_name(f"version-{version}")
    library = Library.load(stored / "library.tercet")
    assert library.format_version == version
    bench = PartitionHarness(
        tmp_path, PartitionConfig("app", library.layout, 2_000_000, 1, 100, abstentions=False), library, COMPANION_KINDS
    )
    bench.store.apply(msgspec.msgpack.decode((stored / "state.msgpack").read_bytes()), 1)
    bench.restart()
    bench.take(*((b"a", tick) for tick in lines(stored / "ticks.jsonl")[150:]))
    found = [record for topic in ("decisions", "outcomes", *COMPANION_KINDS) for record in bench.records(topic)]
    expected = lines(stored / "records.jsonl")
    assert len(found) == len(expected) > 20
    for ours, theirs in zip(found, expected, strict=True):
        for field in theirs.keys() & EXACT:
            assert ours[field] == theirs[field]
        if theirs.get("novel"):  # since those records were written, a novel window has lost its confidence
            continue
        for field in theirs.keys() & CLOSE:
            assert ours[field] == pytest.approx(theirs[field], abs=0.01)


def test_a_stored_regime_model_gives_the_same_labels():
    stored = Path(__file__).with_name("version-2")
    found = classify_regimes(stored / "windows.tsv", stored / "regimes.tercet")
    assert [each["label"] for each in found] == [
        line.split("\t")[0] for line in (stored / "windows.tsv").read_text().splitlines()
    ]
