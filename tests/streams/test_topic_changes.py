"""Topics that change under an app: it recovers, or it stops and says why."""

import asyncio

import pytest
from kafka import KafkaProducer, TopicPartition
from streams.rig import wait_for

from tercet.schemas.errors import TercetError
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.batches import MAX_BATCH_BYTES
from tercet.streams.kafka.produce import home_partition, produce, send_batches, transactional_producer

LAYERS = "--layers", "4m,2m,1m"


def minutes(first, last):
    return [(b"a", {"time": 60 * minute, "value": 1}) for minute in range(first, last)]


def caught_up_worker(app, messages):
    """Sends messages, and returns a new worker that has read them. Each such worker has the same data directory."""
    app.send(messages)
    worker = app.worker(*LAYERS, "--data-dir", app.folder / "shared")
    app.catch_up()
    return worker


def test_ticks_deleted_unread_or_too_large_to_inflate_are_counted_and_the_stream_goes_on(empty_app):
    app = empty_app
    home = home_partition(b"a", empty_app.partitions)
    caught_up_worker(app, minutes(0, 10)).stop()
    app.send(minutes(10, 15))
    app.admin.delete_records({TopicPartition(app.topics.ticks, home): 15})
    worker = caught_up_worker(app, minutes(15, 20))
    assert "offsets 10 to 14" in worker.log
    assert wait_for(lambda: worker.metric("tercet_lost_messages_total")) == 5
    assert [int(bar["time"][14:16]) for bar in app.read("bars")] == [*range(10), 15, 16, 17]

    large_batches = {"batch_size": 2 * MAX_BATCH_BYTES, "max_request_size": 2 * MAX_BATCH_BYTES, "linger_ms": 60_000}
    with KafkaProducer(bootstrap_servers=app.kafka.broker, compression_type="gzip", **large_batches) as producer:
        for _ in range(2):
            producer.send(app.topics.ticks, bytes(MAX_BATCH_BYTES // 2), b"a")
        producer.flush()
    app.send(minutes(20, 21))
    app.catch_up()
    (reject,) = app.read("rejects")
    assert (reject["reason"], reject["source"]) == ("too_large", f"{app.topics.ticks}/{home}/20")
    assert "2 messages" in reject["detail"]
    assert wait_for(lambda: worker.metric("tercet_rejects_total", reason="too_large")) == 2
    assert app.read("bars")[-1]["time"][14:16] == "18"


def test_recreating_one_topic_stops_the_worker_and_recreating_all_starts_afresh(empty_app):
    app = empty_app
    caught_up_worker(app, minutes(0, 10)).stop()
    app.recreate(app.topics.state)
    assert "it was created again" in app.worker(*LAYERS).wait_for_failure()

    app.recreate(*app.topics)  # the old data directory would find these ticks late
    worker = caught_up_worker(app, minutes(0, 20))
    assert (len(app.read("bars")), app.read("rejects")) == (18, [])

    app.recreate(app.topics.ticks)
    assert app.topics.ticks in worker.wait_for_failure()
    assert "deleted and created again" in app.worker(*LAYERS).wait_for_failure()


def test_a_changed_partition_count_stops_the_worker(empty_app):
    app = empty_app
    worker = caught_up_worker(app, minutes(0, 10))
    app.admin.create_partitions({app.topics.ticks: 5})
    assert "into another --app with --partitions 5" in worker.wait_for_failure()
    app.admin.create_partitions({app.topics.state: 5})
    assert "was made for 3" in app.worker("--partitions", 5).wait_for_failure()


def test_an_unreadable_header_stops_the_worker(empty_app):
    produce(empty_app.kafka, empty_app.topics.state, [(0, b"charter/0", b'{"version":2}')])
    assert "does not hold state of version 2 or older" in empty_app.worker(*LAYERS).wait_for_failure()


@pytest.mark.parametrize("kind", ["state", "libraries", "ticks", "bars"])
def test_a_cleanup_policy_that_loses_records_is_refused(empty_app, kind):
    topic = getattr(empty_app.topics, kind)
    empty_app.configure(topic, {"cleanup.policy": "compact,delete"})
    with pytest.raises(TercetError, match=rf"{topic} .* cleanup\.policy"):
        empty_app.cluster.ensure_topics()


def test_a_topic_that_is_newer_than_the_producer_does_not_hide_the_others(empty_app):
    async def write():
        async with transactional_producer(empty_app.kafka, 0) as producer:
            with connect(empty_app.kafka, ["scenes"]) as cluster:
                cluster.ensure_topics()
            async with producer.transaction():
                sends = []
                for kind in "bars", "decisions", "scenes":
                    sends += (await send_batches(producer, cluster.topic_names[kind], 0, [(b"a", b"{}", ())]))[0]
                await asyncio.gather(*sends)

    asyncio.run(write())
    assert empty_app.read("bars") == empty_app.read("decisions") == empty_app.read("scenes") == [{}]
