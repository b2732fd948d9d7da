"""`tercet status` says what is wrong with a live app, and `tercet tail` narrows a topic."""

import json
import time
from datetime import timedelta

from mined import run
from streams.rig import wait_for

from tercet.cli.services.problems import find_problems
from tercet.cli.services.status import StatusReader
from tercet.schemas.status import AppStatus
from tercet.schemas.time import MINUTE_US, iso
from tercet.streams import activity, relay_positions
from tercet.streams.kafka.produce import home_partition, produce

START_US = 1_700_000_400 * 10**6


def ticks(name, minutes):
    return [(name.encode(), {"time": iso(START_US + minute * MINUTE_US), "value": minute % 7}) for minute in minutes]


def test_status_names_what_is_wrong_and_fails_only_while_ticks_are_not_processed(app, capsys, monkeypatch, tmp_path):
    def status(*flags):
        code, out, _ = run(capsys, "status", "--json", *flags, *app.flags)
        return code, AppStatus.model_validate_json(out)

    def kinds(result):
        return [problem.kind for problem in result.problems]

    # Ticks wait, and there is no worker.
    app.send(ticks("alive", range(60)) + ticks("dead", range(30)))
    code, result = status()
    assert (code, result.ok, kinds(result), result.lag) == (3, False, ["no_workers"], 90)
    waiting = result.partitions[home_partition(b"dead", app.partitions)]
    assert waiting.lag >= 30
    assert 0 <= waiting.behind_s < 200
    code, out, err = run(capsys, "status", "--wait", "--timeout", "1ms", *app.flags)
    assert code == 3
    assert "Critical  No worker is running, and 90 messages" in out
    assert "gave up" in err

    # One series has stopped, one is only backfilled, and one has only been rejected.
    worker = app.worker("--layers", "4m,2m,1m")
    assert status("--wait")[0] == 0
    (tmp_path / "old.csv").write_text("time,value\n" + "".join(f"2021-01-01T00:0{n}:00Z,{n}\n" for n in range(9)))
    assert run(capsys, "feed", "old.csv", "--name", "old", "--backfill", *app.flags)[0] == 0
    app.send([(b"junk", b"{")] * 11 + ticks("alive", [0]))
    app.catch_up()
    reader = StatusReader(app.kafka)
    worker.wait_for(lambda: len(reader.read().series) == 4)
    code, result = status("--wait")
    assert {each.name: each.activity for each in result.series} == {
        "alive": "ticking",
        "dead": "stopped",
        "junk": "no_ticks",
        "old": "backfilled",
    }
    assert result.questions[0].reasons == {"no_library": 1, "stopped": 1, "backfilled": 1}
    assert result.rejects == reader.read().rejects == {"malformed": 11, "late": 1}
    assert [each.partitions for each in result.workers] == [[0, 1, 2]]
    assert (code, kinds(result)) == (0, ["rejecting", "series_rejected", "series_stopped"])
    assert status("--strict")[0] == 3
    code, narrowed = status("--strict", "alive")
    assert (code, narrowed.rejects) == (0, {"late": 1})
    assert "backfilled up to 2021-01-01T00:08:00Z" in run(capsys, "status", "old", *app.flags)[1]
    with monkeypatch.context() as patch:
        patch.setattr(activity, "_MAX_REJECTS_READ", 6)
        assert "Rejects   at least " in run(capsys, "status", *app.flags)[1]

    # An hour on, every series has stopped, and the rejects have expired.
    with monkeypatch.context() as patch:
        later_ns = time.time_ns() + 61 * MINUTE_US * 1000
        patch.setattr(time, "time_ns", lambda: later_ns)
        assert [problem.series for problem in reader.read().problems] == [["alive", "dead"]]

    # A backlog is lagging while the workers commit, and stalled once they do not.
    behind = result.partitions[0].model_copy(update={"lag": 20_000, "behind_s": 300})
    for age_s, expected in (1, "lagging"), (300, "stalled"):
        behind.last_checkpoint = result.time - timedelta(seconds=age_s)
        problems = find_problems(result.model_copy(update={"partitions": [behind], "series": [], "rejects": {}}))
        assert [problem.kind for problem in problems] == [expected]

    # A relay has stopped, and messages pile up behind it.
    source = f"{app.kafka.app}-source"
    app.admin.create_topics({source: {"num_partitions": 1, "replication_factor": 1}})
    wait_for(lambda: app.cluster.describe_topic(source))
    messages = [(0, key, json.dumps(tick).encode()) for key, tick in ticks("alive", range(60, 72))]
    produce(app.kafka, source, messages[:2])
    assert run(capsys, "ingest", source, "--series", "@key", "--exit", *app.flags)[0] == 0
    produce(app.kafka, source, messages[2:])
    app.catch_up()
    assert [(each.name, each.lag, each.alive) for each in reader.read().relays] == [(source, 10, True)]
    monkeypatch.setattr(relay_positions, "_SILENCE_LIMIT_US", 0)
    code, out, _ = run(capsys, "status", *app.flags)
    assert code == 3
    assert "Lag       10 messages, 10 of them waiting for relays" in out
    assert f"Critical  The relay {source} last committed" in out


def test_tail_narrows_to_series_and_to_a_time(app, capsys):
    names = [b"pump-1", b"pump-2", b"fan[1]"]
    records = [(0, name, b'{"time":"2024-01-0%dT00:00:00Z","n":%d}' % (n + 1, n)) for n, name in enumerate(names)]
    produce(app.kafka, app.topics.decisions, records)
    for flags, expected in {
        "--series pump-*": [0, 1],
        "--series pump-2 --series fan[1]": [1, 2],
        "--since 2024-01-02": [1, 2],
        "--since 2024-01-02 --series fan[1]": [2],
        "--since 1h": [0, 1, 2],
        "--since 1ms": [],
    }.items():
        code, out, _ = run(capsys, "tail", "--exit", *flags.split(), *app.flags)
        assert (code, [json.loads(line)["n"] for line in out.splitlines()]) == (0, expected), flags
    assert "write it as 1h" in run(capsys, "tail", "--since", "lately", *app.flags)[2]
