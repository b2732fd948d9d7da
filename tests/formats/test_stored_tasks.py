"""Every key of state 2 and every part of library 3 must keep opening, and keep giving the same records."""

import msgspec
import pytest
from formats.every_task import TOPICS, build_state, harness_for, read, stored_libraries
from formats.test_stored_formats import within_rounding

from tercet.schemas.library import Library
from tercet.streams.worker import state_format

STATE = msgspec.msgpack.decode(read("state.msgpack"))
BEFORE, AFTER = msgspec.msgpack.decode(read("messages.msgpack"), type=list[list[tuple[bytes, bytes]]])


@pytest.fixture
def harness(tmp_path):
    return harness_for(stored_libraries(tmp_path), tmp_path / "store")


def test_the_stored_state_has_every_kind_of_key():
    """`clocks.msgpack` has the snapshots, and regimes keep no state."""
    prefixes = {*state_format.SERIES_PREFIXES, state_format.REJECTED_PREFIX, state_format.CHANGE_PREFIX}
    missing = {prefix for prefix in prefixes if not any(key.startswith(prefix) for key in STATE)}
    assert missing == {b"snapshots/", b"regimes/"}
    assert state_format.is_packed(STATE[b"open/young"])


def test_the_stored_libraries_and_state_give_the_stored_records(harness):
    harness.store.apply(STATE.items(), 1)
    harness.restart()
    harness.take(*AFTER)
    expected = msgspec.json.decode(read("records.json"))
    assert {each["question"] for each in expected["outcomes"]} == {"soon", "high"}
    for topic in TOPICS:
        assert len(harness.records(topic)) == len(expected[topic])
        for record, stored in zip(harness.records(topic), expected[topic], strict=True):
            assert {name: record[name] for name in stored} == within_rounding(stored)


def test_the_state_and_the_libraries_are_written_as_they_are_stored(harness, tmp_path):
    """If this fails, a format has changed. Fitted numbers may differ in their last bits between processors."""
    written = build_state(harness, BEFORE)
    assert written.keys() == STATE.keys()
    fitted = (*state_format.TASK_PREFIXES.values(), state_format.EARLY_CLOSE_PREFIX)
    for key, value in STATE.items():
        assert len(written[key]) == len(value) if key.startswith(fitted) else written[key] == value, key
    Library.save_all(stored_libraries(tmp_path), tmp_path / "again.tercet")
    assert (tmp_path / "again.tercet").read_bytes() == read("libraries.tercet")
