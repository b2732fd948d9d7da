"""Faults at random moments, to workers and to brokers. All but the first test are for `make soak`."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import pytest
from streams.fleet import Fleet, is_fully_replicated, mixed_partitioner, three_brokers
from streams.rig import App, parts, wait_for
from streams.scenario import Scenario

from tercet.streams.broker import LocalBroker
from tercet.streams.registry import publish

soak = pytest.mark.soak


def run_faults(app, scenario, faults, seed, backlog=False):
    """Sends the scenario while injecting so many random faults, and then audits it."""
    fleet = Fleet(app, random.Random(seed))
    slices = parts(scenario.messages, faults)
    injected = Counter()
    fault_injected = Event()

    def trickle(messages):
        """Sends slowly, so that ticks are still coming when the fault lands."""
        for part in parts(messages, 1 if backlog else 20):
            app.send(part, mixed_partitioner)
            fault_injected.wait(0.2)

    with ThreadPoolExecutor(1) as producer:
        for messages in slices:
            fault_injected.clear()
            sending = producer.submit(trickle, messages)
            injected[fleet.inject_fault()] += 1
            fault_injected.set()
            sending.result()
    app.catch_up(fleet.supervise)
    print(f"{injected.total()} faults over {len(scenario.messages):,} ticks: {dict(injected)}")
    scenario.audit(app)


def test_a_few_faults(app, scenario):
    run_faults(app, scenario, faults=5, seed=1)


@soak
@pytest.mark.timeout(1800)
def test_a_hundred_faults_on_a_live_stream(app, library):
    run_faults(app, Scenario(library, busy=12, ticks=3000), faults=100, seed=2)


@soak
@pytest.mark.timeout(900)
def test_faults_under_a_deep_backlog(app, library):
    run_faults(app, Scenario(library, busy=16, ticks=20_000), faults=20, seed=3, backlog=True)


@soak
@pytest.mark.parametrize("repeat", range(12))
def test_two_workers_cold_starting_on_a_backlog(app, scenario, repeat):
    app.send(scenario.messages, mixed_partitioner)
    app.catch_up(Fleet(app, random.Random(repeat)).supervise)
    scenario.audit(app)


@soak
def test_the_broker_killed_and_then_away_for_longer_than_every_timeout(tmp_path, scenario):
    first, second, third = parts(scenario.messages, 3)
    with LocalBroker(tmp_path / "broker") as broker, App(broker.address, tmp_path) as app:
        publish(app.kafka, scenario.library)
        fleet = Fleet(app, random.Random(0))
        app.send(first)
        app.catch_up(fleet.supervise)
        app.send(second)
        broker.stop(grace_s=0)
        with LocalBroker(broker.directory, broker.port) as restarted:
            app.catch_up(fleet.supervise)
            for worker in fleet.workers:
                worker.kill()
            impatient = app.worker("--stall-timeout", "8s")
            stopped = app.worker()
            for worker in impatient, stopped:
                worker.wait_for(lambda worker=worker: worker.is_ready() and "is ready" in worker.log)
            app.send(third)
            restarted.stop(grace_s=0)
        stopped.process.terminate()
        assert "no progress" in impatient.wait_for_failure()
        stopped.process.wait(60)
        with LocalBroker(broker.directory, broker.port):
            app.catch_up(fleet.supervise)
            scenario.audit(app)


@soak
def test_three_brokers_with_a_leader_killed(tmp_path, scenario):
    with three_brokers(tmp_path) as brokers, ExitStack() as stack:
        app = stack.enter_context(App(",".join(broker.address for broker in brokers), tmp_path))
        publish(app.kafka, scenario.library)
        fleet = Fleet(app, random.Random(0))
        first, *rest = parts(scenario.messages, 4)
        app.send(first, mixed_partitioner)
        for broker, messages in zip(brokers, rest, strict=True):  # in turn, so that every leader and coordinator goes
            app.catch_up(fleet.supervise)
            app.send(messages, mixed_partitioner)
            broker.stop(grace_s=0)
            app.catch_up(fleet.supervise)
            broker.start()
            broker.wait_until_ready()
            wait_for(lambda: is_fully_replicated(app))
        scenario.audit(app)
