"""On a real broker."""

import json
from contextlib import closing
from itertools import islice

from ingest.conftest import PATIENCE_S
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from tercet.streams.ingest import relay as tally
from tercet.streams.kafka import fetch as reader
from tercet.streams.kafka.produce import produce
from tercet.streams.tail import follow

MS = 1705138200000
FIELDS = ["--time", "T", "--value", "p", "--series", "s"]

# Dies by SIGKILL when its third transaction is written and not yet committed, or just after that commit.
DYING = """
import os, sys
from aiokafka import AIOKafkaProducer
from tercet.cli.main import main
from tercet.streams.log import reader
reader._MAX_PARTITION_BYTES = 1
commit, send, topics = AIOKafkaProducer.commit_transaction, AIOKafkaProducer.send_batch, []
async def send_and_note(producer, batch, topic, partition):
    topics.append(topic)
    return await send(producer, batch, topic, partition=partition)
async def commit_or_die(producer):
    has_ticks = any(topic.endswith(".ticks") for topic in topics)  # a transaction may hold none
    if not has_ticks or sys.argv[1] == "after":
        await commit(producer)
    if has_ticks:
        os.kill(os.getpid(), 9)
AIOKafkaProducer.commit_transaction, AIOKafkaProducer.send_batch = commit_or_die, send_and_note
sys.exit(main(sys.argv[2:]))
"""

WATCHFUL = """
import sys
from tercet.cli.main import main
from tercet.streams.ingest import relay
relay._SURVEY_S = 0
sys.exit(main(sys.argv[1:]))
"""


def trade(number):
    return json.dumps({"s": f"S{number % 5}", "T": MS + 1000 * number, "p": str(number)}).encode()


def by_series(count, first=0):
    return {f"S{series}": [n for n in range(first, count) if n % 5 == series] for series in range(5)}


def test_an_unkeyed_backlog_arrives_keyed_in_order_and_once(foreign):
    foreign.write([*map(trade, range(300)), b'{"e": "heartbeat"}', b"{broken"])
    with closing(KafkaProducer(bootstrap_servers=foreign.kafka.broker)) as producer:
        producer.send(foreign.topic, None, b"gone", partition=1).get(PATIENCE_S)
    held = foreign.cluster.end_offsets(foreign.topic, 3)
    said = foreign.relay(*FIELDS)
    assert "Relayed 300 ticks" in said
    assert all(part in said for part in ("1 tombstones and deletes", "1 without a value", "1 rejected as malformed"))
    assert foreign.cluster.end_offsets(foreign.topic, 3) == held
    foreign.write(map(trade, range(300, 310)))
    assert "from where it stopped.\nRelayed 10 ticks" in foreign.relay(*FIELDS)
    assert foreign.ticks() == by_series(310)
    (reject,) = follow(foreign.kafka, "rejects", lambda: True)
    assert (reject["tick"], reject["reason"], reject["source"]) == ("{broken", "malformed", f"{foreign.topic}/0/129")


def test_kill_9_on_either_side_of_a_commit_loses_and_repeats_nothing(foreign):
    for first in range(0, 1200, 100):  # a batch each, so that there are many fetches and transactions
        foreign.write([*map(trade, range(first, first + 100)), b"bad %d" % first])
    for moment in ("after", "before"):
        assert foreign.start(*FIELDS, program=("-c", DYING, moment)).wait(PATIENCE_S) == -9
    assert "Relayed 0 " not in foreign.relay(*FIELDS)
    assert foreign.ticks() == by_series(1200)
    settings = {"bootstrap_servers": foreign.kafka.broker, "auto_offset_reset": "earliest"}
    with closing(KafkaConsumer(foreign.cluster.topics.ticks, consumer_timeout_ms=60_000, **settings)) as uncommitted:
        assert len(list(islice(uncommitted, 1201))) == 1201  # so some were aborted
    rejects = [reject["tick"] for reject in follow(foreign.kafka, "rejects", lambda: True)]
    assert sorted(rejects) == sorted(f"bad {first}" for first in range(0, 1200, 100))


def test_a_second_relay_shuts_the_first_out_and_stops_on_sigterm(foreign):
    foreign.write(map(trade, range(10)))
    first = foreign.start(*FIELDS, "--new")
    assert first.stderr.readline().startswith("Relaying")
    foreign.write(map(trade, range(10, 20)))
    foreign.wait_for(by_series(20, first=10))
    second = foreign.start(*FIELDS)
    assert second.stderr.readline().startswith("Relaying")
    foreign.write(map(trade, range(20, 30)))
    assert first.wait(PATIENCE_S) == 1
    assert "another relay" in first.stderr.read()
    foreign.wait_for(by_series(30, first=10))
    second.terminate()
    assert second.wait(PATIENCE_S) == 0


def test_a_backlog_shows_progress(foreign, monkeypatch):
    monkeypatch.setattr(tally, "_PROGRESS_EVERY_S", 0)
    monkeypatch.setattr(reader, "_MAX_PARTITION_BYTES", 1)
    for first in (0, 100):
        foreign.write(map(trade, range(first, first + 100)))
    assert "messages to go" in foreign.relay(*FIELDS)


def test_a_mistyped_field_does_not_use_up_the_topic(foreign):
    foreign.write(map(trade, range(10)))
    assert "has the fields s, T, p" in foreign.relay("--value", "price", status=1)
    assert "bad_time" in foreign.relay("--value", "p", status=1)
    foreign.relay(*FIELDS, "--where", "s=S1")
    foreign.relay(*FIELDS, "--where", "s=S2", "--relay", "other")
    assert foreign.ticks() == {"S1": [1, 6], "S2": [2, 7]}


def test_messages_deleted_before_their_turn_are_reported(foreign):
    foreign.write([trade(0)])
    foreign.relay(*FIELDS)
    for number in (1, 2):
        foreign.write([trade(number)])
    foreign.cluster.admin.delete_records({TopicPartition(foreign.topic, 0): 2})
    assert "lost 1 messages" in foreign.relay(*FIELDS)
    assert foreign.ticks() == {"S0": [0], "S2": [2]}


def test_a_partition_that_is_added_is_read_too(foreign):
    foreign.write([trade(0)])
    relay = foreign.start(*FIELDS, program=("-c", WATCHFUL))
    foreign.wait_for({"S0": [0]})
    foreign.cluster.admin.create_partitions({foreign.topic: 4})
    foreign.cluster.end_offsets(foreign.topic, 4)
    produce(foreign.kafka, foreign.topic, [(3, None, trade(5))])
    foreign.wait_for({"S0": [0, 5]})
    assert relay.poll() is None


def test_a_topic_that_cannot_be_relayed_is_named(foreign):
    for topic, said in (("absent", "no topic 'absent'"), (foreign.cluster.topics.ticks, "the app's own")):
        foreign.words[1] = topic
        assert said in foreign.relay(status=1)
