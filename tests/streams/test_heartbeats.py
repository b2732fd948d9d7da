"""The heartbeats that a real worker sends for a silent series."""

from kafka import KafkaProducer
from streams.rig import wait_for

from tercet.streams.kafka.produce import home_partition


def test_a_silent_series_is_closed_but_only_once_every_partition_is_caught_up(empty_app):
    app = empty_app
    worker = app.worker("--layers", "2s,1s,500ms", "--idle", "100ms", "--lateness", 0, faults=["frequent_polls"])
    worker.wait_for(worker.is_ready)
    # An open transaction on another partition: a backlog that no worker can read yet, with a tick of our series in it.
    source = {"transactional_id": f"{app.kafka.app}-source", "transaction_timeout_ms": 900_000}
    backlog = KafkaProducer(bootstrap_servers=app.kafka.broker, **source)
    app.callback(backlog.close)
    backlog.init_transactions()
    backlog.begin_transaction()
    elsewhere = (home_partition(b"a", app.partitions) + 1) % app.partitions
    backlog.send(app.topics.ticks, b'{"time":0.3,"value":3}', b"a", partition=elsewhere).get()
    app.send([(b"a", {"time": 0.1, "value": 1}), (b"a", {"time": 0.2, "value": 2})])

    worker.wait_for(lambda: worker.metric("tercet_ticks_total") == 2)
    polls = worker.log.count("polled")
    worker.wait_for(lambda: worker.log.count("polled") > polls + 25)  # it would have been sent within ten
    assert worker.metric("tercet_heartbeats_total") == 0
    backlog.commit_transaction()

    (decision,) = wait_for(lambda: app.read("decisions"), app.logs)
    assert (decision["time"], decision["reference"]) == ("1970-01-01T00:00:01Z", 3)
    assert decision["closed_by_heartbeat"]
    # A tick that is sent again is late, and a newer one amends the bar. The decision is not repeated.
    app.send([(b"a", {"time": 0.3, "value": 3}), (b"a", {"time": 0.4, "value": 4})])
    wait_for(lambda: len(app.read("bars")) == 2, app.logs)
    assert [(bar["count"], bar["close"]) for bar in app.read("bars")] == [(3, 3), (4, 4)]
    assert [reject["reason"] for reject in app.read("rejects")] == ["late"]
    assert app.read("decisions") == [decision]
