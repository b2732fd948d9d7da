"""When checkpoints come, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from tercet.schemas.settings import Running
from tercet.streams.kafka.fetch import TransactionBudget
from tercet.streams.watchdog import Watchdog
from tercet.streams.worker import checkpoint
from tercet.streams.worker import partition_manager as holdings


@pytest.fixture
def committed_after(monkeypatch):
    """Of three partitions, the first two always have a decision waiting, and the last never changes."""
    clock = SimpleNamespace(now=1000.0)
    committed = []
    for module in checkpoint, holdings:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now, time_ns=lambda: 0))

    async def commit(partition, *_):
        committed.append(partition.number)

    class Roster(list):
        memory_bytes = 0
        evict = staticmethod(lambda *_, **__: None)

    monkeypatch.setattr(holdings, "commit", commit)
    held = holdings.PartitionManager(
        None, Running(), SimpleNamespace(topics=None), {}, None, Watchdog(1e9), TransactionBudget(60)
    )
    for number, is_busy in enumerate([True, True, False]):
        outbox = SimpleNamespace(size=0, is_urgent=is_busy, records={})
        held.partitions[number] = SimpleNamespace(number=number, has_changed=is_busy, outbox=outbox, roster=Roster())
        held._producers[number] = None

    def after(seconds, behind=()):
        clock.now += seconds
        committed.clear()
        asyncio.run(held.checkpoint_if_due(behind))
        return committed

    assert after(0) == [0, 1]
    return after


def test_a_backlog_does_not_hold_up_the_decisions_of_another_partition(committed_after):
    assert committed_after(0.1, behind={0}) == []
    assert committed_after(0.2, behind={0}) == [1]
    assert committed_after(0.1, behind={0}) == []
    assert committed_after(0.7, behind={0}) == [0, 1]
    assert committed_after(0.05) == [0, 1]


def test_an_idle_partition_uses_its_producer_once_an_hour(committed_after):
    assert committed_after(3000) == [0, 1]
    assert committed_after(700) == [0, 1, 2]
    assert committed_after(700) == [0, 1]
