"""What version 1 of each stored format holds must go on opening, and meaning the same. Never write these files again.

The library was mined from `synthetic.wave()`. The state is a partition's after the first 150 ticks of `ticks.jsonl`,
and `records.jsonl` is what the rest then brought.
"""

import json
from pathlib import Path

import msgspec
import pytest
from streams.test_partition import Bench

from tercet.schemas.library import Library
from tercet.streams.worker.partition import Job

STORED = Path(__file__).with_name("version-1")


def lines(name):
    return [json.loads(line) for line in (STORED / name).read_text().splitlines()]


def test_a_stored_library_carries_on_from_stored_state(tmp_path):
    library = Library.load(STORED / "library.tercet")
    bench = Bench(tmp_path, Job("app", library.layout, 2_000_000, 1, 100, abstentions=False), library)
    bench.store.apply(msgspec.msgpack.decode((STORED / "state.msgpack").read_bytes()), 1)
    bench.restart()
    bench.take(*((b"a", tick) for tick in lines("ticks.jsonl")[150:]))
    found, expected = bench.records("decisions") + bench.records("outcomes"), lines("records.jsonl")
    assert len(found) == len(expected) > 20
    for ours, theirs in zip(found, expected, strict=True):
        for field in ("id", "library", "kind", "outcome", "actual"):
            assert ours.get(field) == theirs.get(field)
        assert ours["confidence"] == pytest.approx(theirs["confidence"], abs=0.01)
