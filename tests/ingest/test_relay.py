"""`tercet ingest` on a real broker: exactly-once delivery, restarts, and changes to the source topic."""

import json
from contextlib import closing
from itertools import islice
from urllib.request import ProxyHandler, build_opener

import pytest
from ingest.conftest import TIMEOUT_S
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from streams.rig import wait_for

from tercet.cli.main import main
from tercet.streams.broker import free_port
from tercet.streams.ingest import progress
from tercet.streams.kafka import fetch
from tercet.streams.kafka.produce import produce
from tercet.streams.relay_positions import RelayPosition, read_relay_positions
from tercet.streams.tail import follow

MS = 1705138200000
FIELDS = ["--time", "T", "--value", "p", "--series", "s"]

# Runs the command, and dies by SIGKILL just "before" or just "after" it commits its first ticks.
KILLED_AT_COMMIT = """
import os, signal, sys
from aiokafka import AIOKafkaProducer
from tercet.cli.main import main
from tercet.streams.kafka import fetch

fetch._MAX_PARTITION_BYTES = 1
commit = AIOKafkaProducer.commit_transaction
send = AIOKafkaProducer.send_batch
topics = []

async def record_and_send(producer, batch, topic, partition):
    topics.append(topic)
    return await send(producer, batch, topic, partition=partition)

async def commit_or_die(producer):
    has_ticks = any(topic.endswith(".ticks") for topic in topics)  # a transaction may hold none
    if not has_ticks or sys.argv[1] == "after":
        await commit(producer)
    if has_ticks:
        os.kill(os.getpid(), signal.SIGKILL)

AIOKafkaProducer.commit_transaction = commit_or_die
AIOKafkaProducer.send_batch = record_and_send
sys.exit(main(sys.argv[2:]))
"""

ALWAYS_CHECKING_PARTITIONS = """
import sys
from tercet.cli.main import main
from tercet.streams.ingest import relay

relay._PARTITION_CHECK_INTERVAL_S = 0
sys.exit(main(sys.argv[1:]))
"""

LISTING_LATE_KERNELS = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from tercet.cli.main import main
from tercet.streams.ingest import relay

def loaded():
    gc.unfreeze()
    kernels = (each for each in gc.get_objects() if issubclass(type(each), Dispatcher))
    return {f"{kernel.__name__}{signature}" for kernel in kernels for signature in kernel.signatures}

class Watchdog(relay.Watchdog):
    def __init__(self, timeout_s):
        super().__init__(timeout_s)
        early.update(loaded())

early = set()
relay.Watchdog = Watchdog
status = main(sys.argv[1:])
print("late:", sorted(loaded() - early), file=sys.stderr)
sys.exit(status or not early)
"""


def trade(number):
    return json.dumps({"s": f"S{number % 5}", "T": MS + 1000 * number, "p": str(number)}).encode()


def by_series(count, first=0):
    """Returns what `harness.ticks()` should be once these trades are relayed."""
    return {f"S{series}": [n for n in range(first, count) if n % 5 == series] for series in range(5)}


def group_of(harness):
    return f"{harness.kafka.app}-ingest-{harness.topic}"


def forget_group(harness):
    """Does what brokers do once a relay has been stopped for `offsets.retention.minutes`."""
    harness.cluster.admin.delete_groups([group_of(harness)])
    assert not harness.cluster.group_offsets(group_of(harness), harness.topic, 3)


def get(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as page:
        return page.read().decode()


def scrape(port, relay):
    """Returns a relay's samples by name and reason, without the prefix of their names."""
    return {
        (sample.name.removeprefix("tercet_relay_"), sample.labels.get("reason")): sample.value
        for family in text_string_to_metric_families(get(port, "/metrics"))
        for sample in family.samples
        if sample.labels.get("relay") == relay
    }


def test_no_kernel_is_compiled_under_the_watchdog(harness):
    """A first run on a small share of a core would be taken for a stall."""
    harness.write([*map(trade, range(300)), b'{"s": "S0", "T": "soon", "p": 1}', b"{broken"])
    relay = harness.start(*FIELDS, "--exit", program=("-c", LISTING_LATE_KERNELS))
    assert relay.communicate()[1].endswith("late: []\n")
    assert relay.returncode == 0


def test_an_unkeyed_backlog_arrives_keyed_in_order_and_once(harness):
    harness.write([*map(trade, range(300)), b'{"e": "heartbeat"}', b"{broken"])
    with closing(KafkaProducer(bootstrap_servers=harness.kafka.broker)) as producer:
        producer.send(harness.topic, None, b"gone", partition=1).get(TIMEOUT_S)
    source_ends = harness.cluster.end_offsets(harness.topic, 3)
    port = free_port()
    stderr = harness.relay(*FIELDS, "--metrics-port", str(port))
    assert "Relayed 300 ticks" in stderr
    assert get(port, "/healthz") == get(port, "/readyz") == "OK"
    samples = scrape(port, harness.topic)
    assert samples["lag_messages", None] == samples["rejects_total", "bad_time"] == 0
    assert {name: value for name, value in samples.items() if value and name[0].endswith("_total")} == {
        ("ticks_total", None): 300,
        ("rejects_total", "malformed"): 1,
        ("skipped_total", "deleted"): 1,
        ("skipped_total", "valueless"): 1,
    }
    assert all(part in stderr for part in ("1 tombstones and deletes", "1 without a value", "1 rejected as malformed"))
    assert harness.cluster.end_offsets(harness.topic, 3) == source_ends
    harness.write(map(trade, range(300, 310)))
    assert "from where it stopped.\nRelayed 10 ticks" in harness.relay(*FIELDS)
    assert harness.ticks() == by_series(310)
    (reject,) = follow(harness.kafka, "rejects", lambda: True)
    assert (reject["tick"], reject["reason"], reject["source"]) == ("{broken", "malformed", f"{harness.topic}/0/129")


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_kill_9_on_either_side_of_a_commit_loses_and_repeats_nothing(harness, is_forgotten):
    for first in range(0, 1200, 100):  # a batch each, so that there are many fetches and transactions
        harness.write([*map(trade, range(first, first + 100)), b"bad %d" % first])
    for moment in ("after", "before"):
        assert harness.start(*FIELDS, program=("-c", KILLED_AT_COMMIT, moment)).wait(TIMEOUT_S) == -9
        if is_forgotten and moment == "after":
            forget_group(harness)
    assert "Relayed 0 " not in harness.relay(*FIELDS)
    assert harness.ticks() == by_series(1200)
    settings = {"bootstrap_servers": harness.kafka.broker, "auto_offset_reset": "earliest"}
    with closing(KafkaConsumer(harness.cluster.topics.ticks, consumer_timeout_ms=60_000, **settings)) as uncommitted:
        assert len(list(islice(uncommitted, 1201))) == 1201  # so some were aborted
    rejects = [reject["tick"] for reject in follow(harness.kafka, "rejects", lambda: True)]
    assert sorted(rejects) == sorted(f"bad {first}" for first in range(0, 1200, 100))


def test_a_relay_keeps_its_place_once_kafka_has_forgotten_its_group(harness):
    harness.write(map(trade, range(10)))
    harness.relay(*FIELDS)
    for first, flags in ((10, ()), (20, ("--new",))):
        forget_group(harness)
        assert [(relay.topic, relay.lag) for relay in read_relay_positions(harness.cluster)] == [(harness.topic, None)]
        harness.write(map(trade, range(first, first + 10)))
        assert "from where it stopped" in harness.relay(*FIELDS, *flags)
        assert harness.ticks() == by_series(first + 10)


def test_offsets_that_are_set_with_kafkas_tools_come_before_the_stored_ones(harness):
    harness.write(map(trade, range(7)))
    harness.relay(*FIELDS)
    forget_group(harness)
    harness.cluster.admin.alter_group_offsets(
        group_of(harness), {TopicPartition(harness.topic, 1): OffsetAndMetadata(0)}
    )
    assert "Relayed 2 ticks" in harness.relay(*FIELDS)


def test_a_relay_starts_afresh_for_a_new_app_of_a_deleted_ones_name(harness):
    harness.write(map(trade, range(10)))
    harness.relay(*FIELDS)
    assert main(["topics", "delete", "--yes", *harness.arguments[2:]]) == 0
    wait_for(lambda: not harness.cluster.describe([harness.cluster.topics.ticks, f"{harness.kafka.app}.relays"]))
    assert "from its beginning.\nRelayed 10 ticks" in harness.relay(*FIELDS)


def test_a_stopped_relay_with_unread_messages_is_named_before_a_delete_is_confirmed(harness, capsys, monkeypatch):
    monkeypatch.setattr(RelayPosition, "is_alive", lambda *_: False)  # in place of 30 s of silence
    harness.write(map(trade, range(10)))
    harness.relay(*FIELDS)
    harness.write(map(trade, range(10, 15)))
    assert main(["series", "delete", "*", *harness.arguments[2:]]) == 1
    assert "has stopped, with 5 messages unread" in capsys.readouterr().err


def test_a_relay_keeps_its_place_when_source_broker_comes_and_goes(harness):
    for first, flags in ((0, ()), (10, ("--source-broker", harness.kafka.broker)), (20, ()), (30, ())):
        harness.write(map(trade, range(first, first + 10)))
        assert "Relayed 10 ticks" in harness.relay(*FIELDS, *flags)
    assert harness.ticks() == by_series(40)


def test_a_second_relay_fences_the_first_and_stops_on_sigterm(harness):
    harness.write(map(trade, range(10)))
    first = harness.start(*FIELDS, "--new")
    assert first.stderr.readline().startswith("Relaying")
    harness.write(map(trade, range(10, 20)))
    harness.wait_for(by_series(20, first=10))
    second = harness.start(*FIELDS)
    assert second.stderr.readline().startswith("Relaying")
    harness.write(map(trade, range(20, 30)))
    assert first.wait(TIMEOUT_S) == 1
    assert "another relay" in first.stderr.read()
    harness.wait_for(by_series(30, first=10))
    second.terminate()
    assert second.wait(TIMEOUT_S) == 0


def test_a_backlog_shows_progress(harness, monkeypatch):
    monkeypatch.setattr(progress, "_PROGRESS_INTERVAL_S", 0)
    monkeypatch.setattr(fetch, "_MAX_PARTITION_BYTES", 1)
    for first in (0, 100):
        harness.write(map(trade, range(first, first + 100)))
    assert "messages to go" in harness.relay(*FIELDS)


def test_a_mistyped_field_does_not_use_up_the_topic(harness):
    harness.write(map(trade, range(10)))
    port = free_port()
    assert "has the fields s, T, p" in harness.relay("--value", "price", "--metrics-port", str(port), status=1)
    assert scrape(port, harness.topic)["lag_messages", None] == 10
    assert "bad_time" in harness.relay("--value", "p", status=1)
    harness.relay(*FIELDS, "--where", "s=S1")
    harness.relay(*FIELDS, "--where", "s=S2", "--relay", "other")
    assert harness.ticks() == {"S1": [1, 6], "S2": [2, 7]}


def test_a_relay_starts_at_a_time_once(harness):
    with closing(KafkaProducer(bootstrap_servers=harness.kafka.broker)) as producer:
        for number in range(10):  # the last partition has nothing so late
            producer.send(harness.topic, trade(number), partition=number % 2 if number else 2, timestamp_ms=MS + number)
    assert "in the future" in harness.relay(*FIELDS, "--from", "2900-01-01", status=1)
    start = ("--from", "2024-01-13T09:30:00.005Z")
    assert "from 2024-01-13T09:30:00.005000Z" in harness.relay(*FIELDS, *start)
    harness.write([trade(10)])
    harness.relay(*FIELDS)
    assert "from where it stopped" in harness.relay(*FIELDS, *start)
    assert "has run before" in harness.relay(*FIELDS, "--from", "2024-01-01", status=1)
    assert harness.ticks() == by_series(11, first=5)


def test_messages_deleted_before_they_are_relayed_are_reported(harness):
    harness.write([trade(0)])
    harness.relay(*FIELDS)
    for number in (1, 2):
        harness.write([trade(number)])
    harness.cluster.admin.delete_records({TopicPartition(harness.topic, 0): 2})
    assert "lost 1 messages" in harness.relay(*FIELDS)
    assert harness.ticks() == {"S0": [0], "S2": [2]}


def test_a_partition_that_is_added_is_read_too(harness):
    harness.write([trade(0)])
    process = harness.start(*FIELDS, program=("-c", ALWAYS_CHECKING_PARTITIONS))
    harness.wait_for({"S0": [0]})
    harness.cluster.admin.create_partitions({harness.topic: 4})
    harness.cluster.end_offsets(harness.topic, 4)
    produce(harness.kafka, harness.topic, [(3, None, trade(5))])
    harness.wait_for({"S0": [0, 5]})
    assert process.poll() is None


def test_a_topic_that_cannot_be_relayed_is_named(harness):
    for topic, message in (("absent", "no topic 'absent'"), (harness.cluster.topics.ticks, "the app's own")):
        harness.arguments[1] = topic
        assert message in harness.relay(status=1)


def test_ticks_whose_value_was_renamed_are_kept_counted_and_recovered(harness):
    """One of five producers renames its field. The runbook's second relay then brings just its ticks."""
    messages = [trade(n).replace(b'"p"', b'"price"') if n >= 50 and n % 5 == 0 else trade(n) for n in range(100)]
    harness.write(messages)
    port = free_port()
    assert "may have renamed to 'price'" in harness.relay(*FIELDS, "--metrics-port", str(port))
    assert scrape(port, harness.topic)["rejects_total", "no_value_field"] == 10
    rejects = [reject["tick"].encode() for reject in follow(harness.kafka, "rejects", lambda: True)]
    assert sorted(rejects) == messages[50::5]
    harness.relay("--time", "T", "--series", "s", "--relay", "price", "--value", "price", "--where", "price!=null")
    assert harness.ticks() == by_series(100)


def test_ticks_that_keep_only_a_covariate_are_counted(harness):
    harness.write(json.dumps({"s": "S", "T": MS + n, "q": 1, "price" if n else "p": n}).encode() for n in range(4))
    port = free_port()
    harness.relay(*FIELDS, "--channels", "q", "--metrics-port", str(port))
    assert scrape(port, harness.topic)["covariate_only_ticks_total", None] == 3
