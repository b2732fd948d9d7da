"""Faults at random moments, to workers and to brokers. All but the first test are for `make soak`."""

import random
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import pytest
from streams.rig import App, crc32_partition, parts, wait_for
from streams.scenario import Scenario

from tercet.streams.broker import LocalBroker, free_port
from tercet.streams.kafka.produce import home_partition
from tercet.streams.registry import publish

soak = pytest.mark.soak


class Fleet:
    """An app's workers, the faults that can hit them, and a supervisor that restarts any that has exited."""

    def __init__(self, app, rng):
        self.app = app
        self.rng = rng
        self.workers = []
        self.scale_up()
        self.scale_up()

    def supervise(self):
        for worker in self.workers:
            if not worker.is_running:
                assert "Traceback" not in worker.log, worker.log
                worker.start()

    def kill(self, worker):
        worker.kill()

    def terminate(self, worker):
        worker.process.terminate()

    def wipe(self, worker):
        worker.kill()
        shutil.rmtree(worker.data_dir, ignore_errors=True)

    def freeze(self, worker):
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(1, 4))  # on either side of the session timeout
        worker.process.send_signal(signal.SIGCONT)

    def scale_up(self, _=None):
        flags = self.rng.choice([[], ["--standbys", 1], ["--evict-after", "200ms"]])
        self.workers.append(self.app.worker(*flags, faults=self.rng.choice([[], ["small_fetches"]])))

    def scale_down(self, worker):
        self.workers.remove(worker)
        worker.process.terminate()

    def inject_fault(self):
        """Applies a random fault to a random worker, and returns the fault's name.

        It waits until the worker has joined the group, since a fault during its imports would show nothing.
        """
        worker = self.rng.choice(self.workers)
        wait_for(lambda: self.supervise() or "assigned" in worker.log[worker.log_start :], self.app.logs)
        time.sleep(self.rng.choice([0, 0.03, 0.1, 0.5, 1.5]) * self.rng.random())
        resize = self.scale_up if len(self.workers) < self.rng.choice([2, 3]) else self.scale_down
        fault = self.rng.choice([self.kill, self.kill, self.terminate, self.wipe, self.freeze, resize])
        fault(worker)
        return fault.__name__


def mixed_partitioner(key, partitions):
    """Partitions half of the keys as another client would, so that their ticks must be forwarded."""
    return (crc32_partition if key[-1] % 2 else home_partition)(key, partitions)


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


def is_fully_replicated(app):
    partitions = (partition for topic in app.admin.describe_topics() for partition in topic["partitions"])
    return all(len(partition["isr_nodes"]) == 3 for partition in partitions)


@soak
def test_three_brokers_with_a_leader_killed(tmp_path, scenario):
    replicated = {f"{log}.replication.factor": 3 for log in ("offsets.topic", "transaction.state.log")}
    replicated |= {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 500}
    ports = [free_port() for _ in range(3)]
    controllers = [free_port() for _ in range(3)]
    voters = ",".join(f"{node}@127.0.0.1:{port}" for node, port in enumerate(controllers))
    with ExitStack() as stack:
        brokers = []
        for node, (port, controller) in enumerate(zip(ports, controllers, strict=True)):
            listeners = f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}"
            own = {"node.id": node, "listeners": listeners, "controller.quorum.voters": voters}
            brokers.append(LocalBroker(tmp_path / f"broker-{node}", port, replicated | own))
            stack.callback(brokers[-1].stop, 0)
            brokers[-1].start()
        for broker in brokers:
            broker.wait_until_ready()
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
