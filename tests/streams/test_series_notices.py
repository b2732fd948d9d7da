"""A notice that deletes a series counts only if an operator has written it, and not from the libraries topic alone."""

import json
from datetime import UTC, datetime

import synthetic
from mined import run

from tercet.schemas.control import SeriesChange, series_hash
from tercet.streams.registry import read_registry


def test_a_notice_that_a_miner_could_write_or_alter_deletes_nothing(app, capsys):
    def tick(minute):
        app.send([(name, {"time": 1_700_000_000 + 60 * minute, "value": 1}) for name in (b"a", b"b")])
        app.catch_up()

    def series_with_first_bar():
        bars = map(json.loads, run(capsys, "tail", "bars", "--exit", *app.flags)[1].splitlines())
        return {bar["series"] for bar in bars if bar["time"] == "2023-11-14T22:13:00Z"}

    def write_to_libraries(notice):
        read_registry(app.kafka).write([(notice.key, notice.model_dump_json().encode())])

    worker = app.worker("--layers", synthetic.LAYERS)
    for minute in range(3):
        tick(minute)
    ticks = app.cluster.describe_topic(app.topics.ticks)
    of_b = {"series": [series_hash(b"b")], "ticks_topic_id": ticks.id, "offsets": [0] * ticks.partitions}
    write_to_libraries(SeriesChange(version=1, id="stray", action="delete", time=datetime.now(UTC), **of_b))
    tick(3)
    worker.wait_for(lambda: "Ignoring the notice 'change/stray'" in worker.log)
    assert series_with_first_bar() == {"a", "b"}

    assert run(capsys, "series", "delete", "a", "--yes", *app.flags)[0] == 0
    (real,) = read_registry(app.kafka).series_changes()
    write_to_libraries(real.model_copy(update=of_b))
    tick(4)
    assert read_registry(app.kafka).series_changes() == [real]
    assert series_with_first_bar() == {"b"}


def test_a_restore_brings_back_the_notices_of_a_lost_changes_topic(app, capsys, tmp_path):
    worker = app.worker("--layers", synthetic.LAYERS)
    app.send([(b"a", {"time": 1_700_000_000 + 60 * minute, "value": 1}) for minute in range(3)])
    app.catch_up()
    assert run(capsys, "series", "delete", "a", "--yes", *app.flags)[0] == 0
    notices = read_registry(app.kafka).series_changes()
    assert run(capsys, "export", tmp_path / "backup", *app.flags)[0] == 0
    worker.stop()
    app.recreate(app.topics.state, f"{app.kafka.app}.changes")
    assert read_registry(app.kafka).series_changes() == []
    assert run(capsys, "import", tmp_path / "backup", *app.flags)[0] == 0
    assert read_registry(app.kafka).series_changes() == notices
