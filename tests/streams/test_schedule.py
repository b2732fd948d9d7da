"""When checkpoints come, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from tercet.schemas.settings import Running
from tercet.streams.kafka.fetch import TransactionBudget
from tercet.streams.watchdog import Watchdog
from tercet.streams.worker import checkpoint, partition_manager


class EmptyCache:
    memory_bytes = 0
    has_many_young = False

    def __len__(self):
        return 0

    def evict(self, silent_since_us, keep):
        pass


@pytest.fixture
def committed_after(monkeypatch):
    """A function that lets some seconds pass, and returns the partitions that are then committed.

    Of three partitions, the first two always have a decision waiting, and the last never changes.
    """
    clock = SimpleNamespace(now=1000.0)
    for module in checkpoint, partition_manager:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now, time_ns=lambda: 0))
    committed = []

    async def commit(partition, *_):
        committed.append(partition.number)

    monkeypatch.setattr(partition_manager, "commit", commit)
    monkeypatch.setattr(partition_manager, "StoredBars", lambda *_: None)
    manager = partition_manager.PartitionManager(
        config=None,
        running=Running(),
        cluster=SimpleNamespace(topics=SimpleNamespace(bars="bars", ticks="ticks")),
        topic_info={"bars": None, "ticks": None},
        fetcher=None,
        watchdog=Watchdog(timeout_s=1e9),
        budget=TransactionBudget(60),
    )
    for number, is_busy in enumerate([True, True, False]):
        outbox = SimpleNamespace(size_bytes=0, is_urgent=is_busy, records={})
        partition = SimpleNamespace(number=number, has_changed=is_busy, outbox=outbox, cache=EmptyCache())
        partition.mark_committed = lambda changelog_end: None
        manager.partitions[number] = partition
        manager._producers[number] = None

    def advance(seconds, lagging=()):
        clock.now += seconds
        committed.clear()
        asyncio.run(manager.checkpoint_if_due(lagging))
        return committed

    assert advance(0) == [0, 1]
    return advance


def test_a_backlog_does_not_delay_the_decisions_of_another_partition(committed_after):
    assert committed_after(0.1, lagging={0}) == []
    assert committed_after(0.2, lagging={0}) == [1]
    assert committed_after(0.1, lagging={0}) == []
    assert committed_after(0.7, lagging={0}) == [0, 1]
    assert committed_after(0.05) == [0, 1]


def test_an_idle_partition_uses_its_producer_once_an_hour(committed_after):
    assert committed_after(3000) == [0, 1]
    assert committed_after(700) == [0, 1, 2]
    assert committed_after(700) == [0, 1]


def test_a_second_round_of_decisions_is_committed_at_once_but_a_stream_of_them_is_paced(committed_after):
    assert committed_after(0.001) == [0, 1]
    assert committed_after(0.001) == []
    assert sum(bool(committed_after(0.001)) for _ in range(1000)) == 50


def test_bars_are_committed_just_after_a_close_or_within_half_a_second(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock.now))
    schedule = checkpoint.CheckpointSchedule()
    schedule.record_checkpoint(clock.now, was_urgent=False)
    outbox = SimpleNamespace(size_bytes=0, is_urgent=False, records={"bars": []})

    def is_due_at(seconds, new_bytes=0):
        clock.now = 1000 + seconds
        outbox.size_bytes += new_bytes
        return schedule.is_due([SimpleNamespace(outbox=outbox)], in_backlog=False)

    assert not is_due_at(0.1, new_bytes=100)
    assert not is_due_at(0.3)
    assert is_due_at(0.4, new_bytes=100)
    assert not is_due_at(0.45)
    assert is_due_at(0.5)


@pytest.mark.parametrize(
    ("new_bytes", "others_closed", "waits"), [(10**6, False, 1), (10**6, True, 0), (900, False, 0)]
)
def test_part_of_a_large_close_waits_one_fetch_for_the_rest(new_bytes, others_closed, waits):
    schedule = checkpoint.CheckpointSchedule()
    outboxes = [SimpleNamespace(size_bytes=0, is_urgent=is_urgent) for is_urgent in (True, others_closed)]
    answers = []
    for _ in range(2):
        outboxes[0].size_bytes += new_bytes
        answers.append(schedule.is_due([SimpleNamespace(outbox=outbox) for outbox in outboxes], in_backlog=False))
    assert answers == [not waits, True]
