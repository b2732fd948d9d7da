"""Every task on three brokers, under faults of workers, brokers, producers and operators, audited record by record.

`SOAK_FAULTS` and `SOAK_SEED` in the environment give the number of faults and their order.
"""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from threading import Event, RLock

import pytest
from confluent_kafka import Producer
from kafka.errors import KafkaError
from soak.audit import Audit, Reference
from soak.plant import CONTROL, QUESTIONS, STEADY, TROUBLED, Sensor, libraries
from streams.fleet import Fleet, is_fully_replicated, mixed_partitioner, three_brokers
from streams.rig import TERCET, App, tercet, wait_for

from streams import rig
from tercet.schemas.tasks import OPTIONAL_TASKS, STANDALONE_TASKS
from tercet.schemas.time import iso
from tercet.streams.registry import publish, read_registry

FAULTS = int(os.environ.get("SOAK_FAULTS", 300))
SEED = int(os.environ.get("SOAK_SEED", 0))

# Of 300 faults. Each kind comes at least once.
SHARES = {
    "worker_fault": 100,
    "broker_killed": 6,
    "broker_frozen": 10,
    "cluster_outage": 2,
    "wrong_clock": 42,
    "lasting_wrong_clock": 36,
    "sensor_outage": 20,
    "producer_outage": 32,
    "correction": 20,
    "delete": 18,
    "reset": 10,
    "restore": 2,
    "move": 2,
}
WORKER_FLAGS = [f"--{task}" for task in OPTIONAL_TASKS | STANDALONE_TASKS]
_ROUND_S = 1
_TICKS_PER_ROUND = 4
_MAX_ATTEMPTS = 30


class Feed(ExitStack):
    """Sends the sensors' ticks without a break, through an idempotent producer that outlasts any outage."""

    def __init__(self, app, sensors):
        super().__init__()
        self.app = app
        self.lock = RLock()
        self.sent = 0
        self.script = []
        """All that has happened to the series, as calls to make on a `Reference`."""
        self._sensors = sensors
        self._errors = []
        settings = {"enable.idempotence": True, "message.timeout.ms": 0, "reconnect.backoff.max.ms": 1000}
        self._producer = Producer({"bootstrap.servers": app.kafka.broker, "log_level": 0} | settings)
        self._stop = Event()
        sending = self.enter_context(ThreadPoolExecutor(1)).submit(self._send_rounds)
        self.callback(sending.result)
        self.callback(self._stop.set)

    def note(self, method, *arguments):
        self.script.append((method, arguments))

    def flush(self, *sensors):
        """Sends all that these sensors have queued, and waits until Kafka has all that was sent."""
        with self.lock:
            for sensor in sensors:
                self._send(sensor, sensor.take_queued())
            assert not self._producer.flush(rig.PATIENCE_S)
        assert not any(self._errors), set(self._errors)

    def _send_rounds(self):
        while not self._stop.wait(_ROUND_S):
            with self.lock:
                for sensor in self._sensors:
                    if not sensor.is_paused:
                        self._send(sensor, sensor.take(_TICKS_PER_ROUND))
                self._producer.poll(0)

    def _send(self, sensor, messages):
        partition = mixed_partitioner(sensor.key, self.app.partitions)
        for message in messages:
            self._producer.produce(self.app.topics.ticks, message, sensor.key, partition, self._on_delivery)
            self.note(Reference.send, sensor.key, message)
        self.sent += len(messages)

    def _on_delivery(self, error, _):
        if error:
            self._errors.append(error)


class Soak(ExitStack):
    """The app, and a method for each kind of fault. An operator's command goes on while the next faults land."""

    def __init__(self, brokers, folder, rng):
        super().__init__()
        self.brokers = brokers
        self.folder = folder
        self.rng = rng
        self.injected = Counter()
        self.sensors = [Sensor(name, 100 + seed, 80 + FAULTS // 3) for seed, name in enumerate(STEADY + TROUBLED)]
        self.troubled = self.sensors[len(STEADY) :]
        self.apps = []
        self.imported_bars = {}
        self.deleted_at = {}
        self._add_app(partitions=3)
        for library in libraries():
            publish(self.app.kafka, library)
        read_registry(self.app.kafka).write(CONTROL.items())
        self.fleet = self._start_workers()
        self.feed = self.enter_context(Feed(self.app, self.sensors))
        self._operator = ThreadPoolExecutor(1)
        self.callback(self._operator.shutdown, wait=False)
        self._command = self._operator.submit(self._wait_for_workers)

    @property
    def app(self):
        return self.apps[-1]

    def inject(self, kind):
        self.injected[getattr(self, kind)() or kind] += 1

    def finish(self):
        self._finish_command()
        with self.feed.lock:
            for sensor in self.sensors:
                sensor.is_paused = True
                sensor.end()
        self.feed.flush(*self.sensors)
        self._wait_for_brokers()
        self._run(self._wait_for_workers)
        self._stop_workers()

    # Workers and brokers

    def worker_fault(self):
        return self.fleet.inject_fault()

    def broker_killed(self):
        self._restart([self.rng.choice(self.brokers)])

    def cluster_outage(self):
        self._restart(self.brokers)

    def broker_frozen(self):
        self._wait_for_brokers()
        process = self.rng.choice(self.brokers).process
        process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(1, 6))  # on either side of its session timeout
        process.send_signal(signal.SIGCONT)

    # Producers

    def wrong_clock(self):
        self._befall(self.sensors, Sensor.wrong_clock)

    def sensor_outage(self):
        self._befall(self.sensors, Sensor.sensor_outage)

    def lasting_wrong_clock(self):
        self._befall(self.troubled, Sensor.lasting_wrong_clock)

    def producer_outage(self):
        self._befall(self.troubled, Sensor.producer_outage)

    # Operators

    def correction(self):
        sensor = self._pause_one()
        frame = sensor.bad_values(self.rng)
        file = self.folder / "corrected.csv"
        frame.write_csv(file)

        def correct():
            self.feed.flush(sensor)
            self._wait_for_workers()
            self._tercet("feed", file, "--backfill", "--replace", done="none of the file's bars differs")
            with self.feed.lock:
                self.feed.note(Reference.correct, sensor.key, frame)
                sensor.is_paused = False

        self._command = self._operator.submit(correct)

    def delete(self):
        self._command = self._operator.submit(self._change, "delete", self._pause_one())

    def reset(self):
        self._command = self._operator.submit(self._change, "reset", self._pause_one())

    def restore(self):
        """The state is lost some faults after a backup. Those are of the kinds that a restore repeats exactly."""
        self._finish_command()
        self.feed.flush(*self.sensors)
        self._run(self._wait_for_workers)
        backup = self._new_folder()
        self._command = self._operator.submit(self._tercet, "export", backup)
        for kind in "worker_fault", "wrong_clock", "producer_outage", "delete", "worker_fault":
            self.inject(kind)
        self._finish_command()
        self._wait_for_brokers()
        self._stop_workers()
        wait_for(lambda: not self.app.cluster.group_members(self.app.kafka.app))
        self.app.admin.delete_topics([self.app.topics.state])
        self._import(backup)
        self._command = self._operator.submit(self._wait_for_workers)

    def move(self):
        """To another name and more partitions."""
        self._finish_command()
        self._wait_for_brokers()
        old = self.app
        self._add_app(old.partitions + 1)
        with self.feed.lock:
            self.feed.flush()
            self.feed.app = self.app
            self.feed.note(Reference.rename, self.app.kafka.app)
        self._run(self._tercet, "status", "--wait", app=old)
        self._stop_workers()
        export = self._new_folder()
        self._tercet("export", export, app=old)
        self._import(export)

    def _import(self, export):
        """The first attempt is killed once it has begun to write."""
        app = self.app
        is_new = not any(app.cluster.end_offsets(app.topics.bars, app.partitions))
        [before] = app.cluster.end_offsets(app.topics.libraries, 1)
        with subprocess.Popen([*TERCET, "import", export, *app.flags], stderr=subprocess.DEVNULL) as first:
            wait_for(lambda: first.poll() is not None or app.cluster.end_offsets(app.topics.libraries, 1) > [before])
            time.sleep(self.rng.random())
            first.kill()
        self._tercet("import", export, done="already been imported")
        if is_new:
            ends = app.cluster.end_offsets(app.topics.bars, app.partitions)
            self.imported_bars |= {(app.kafka.app, number): end for number, end in enumerate(ends)}
        self.fleet = self._start_workers()

    def _change(self, action, sensor):
        self.feed.flush(sensor)
        printed = self._tercet("series", action, sensor.name, "--yes", done="has no series")
        with self.feed.lock:
            self.feed.note(Reference.change, action, sensor.key)
            if action == "delete" and "Deleted" in printed:
                steady = self.sensors[: len(STEADY)]
                latest = {each.name: iso(each.times_us[each.lives[-1].rows[-1]]) for each in steady}
                self.deleted_at.setdefault(sensor.name, latest)
            sensor.begin_life(action)
            sensor.is_paused = False

    def _befall(self, sensors, fault):
        with self.feed.lock:
            fault(self.rng.choice([sensor for sensor in sensors if not sensor.is_paused]), self.rng)

    def _pause_one(self):
        self._finish_command()
        sensor = self.rng.choice(self.troubled)
        with self.feed.lock:
            sensor.is_paused = True
        return sensor

    def _tercet(self, *words, done=None, app=None):
        """Runs a command until it succeeds, or says `done` of an attempt that a fault has cut short."""
        for attempt in range(_MAX_ATTEMPTS):
            result = tercet(*words, *(app or self.app).flags)
            assert "Traceback" not in result.stderr, result.stderr
            if not result.returncode or (done and done in result.stderr and (attempt or words[0] == "import")):
                return result.stderr
            print(f"tercet {words[0]} failed, and is run again: {result.stderr.strip()[-300:]}")
            time.sleep(5)
        raise AssertionError(f"tercet {words} keeps failing\n{result.stderr}\n{self.app.logs()}")

    def _wait_for_workers(self):
        self._tercet("status", "--wait")

    def _run(self, function, *arguments, **keywords):
        self._command = self._operator.submit(partial(function, *arguments, **keywords))
        self._finish_command()

    def _finish_command(self):
        while not self._command.done():
            self.fleet.supervise()
            time.sleep(0.1)
        self._command.result()

    def _restart(self, brokers):
        self._wait_for_brokers()
        for broker in brokers:
            broker.process.kill()
            broker.stop()
        for broker in brokers:
            broker.start()

    def _wait_for_brokers(self):
        """Two faults at once could take two of the three, and so lose what Kafka has acknowledged."""

        def is_whole():
            self.fleet.supervise()
            with suppress(KafkaError):
                return is_fully_replicated(self.app)

        for broker in self.brokers:
            broker.wait_until_ready()
        wait_for(is_whole)

    def _start_workers(self):
        """With small fetches, one would never catch up with the feed."""
        return Fleet(self.app, self.rng, *WORKER_FLAGS, faults=())

    def _stop_workers(self):
        """One that was killed could leave a transaction open, for which an export would wait two minutes."""
        workers = self.fleet.app.workers
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.wait(rig.PATIENCE_S)
            assert "Traceback" not in worker.log, worker.log

    def _add_app(self, partitions):
        address = ",".join(broker.address for broker in self.brokers)
        self.apps.append(self.enter_context(App(address, self.folder, partitions)))

    def _new_folder(self):
        return self.folder / f"export-{self.injected.total()}"


def draw_faults(rng):
    kinds = [kind for kind, share in SHARES.items() for _ in range(max(1, round(share * FAULTS / 300)))]
    rng.shuffle(kinds)
    return kinds


@pytest.mark.soak
@pytest.mark.timeout(3600 + 24 * FAULTS)
def test_every_task_under_every_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(rig, "PATIENCE_S", 600)  # three brokers and their workers may share two cores
    rng = random.Random(SEED)
    libraries()
    began = time.monotonic()
    with three_brokers(tmp_path) as brokers, Soak(brokers, tmp_path, rng) as soak:
        for kind in draw_faults(rng):
            print(f"{time.monotonic() - began:5.0f} s  fault {soak.injected.total() + 1}: {kind}", flush=True)
            soak.inject(kind)
        soak.finish()
        print(f"{soak.injected.total()} faults over {soak.feed.sent:,} messages in {time.monotonic() - began:.0f} s")
        print(dict(soak.injected.most_common()), flush=True)

        reference = Reference(tmp_path / "reference", soak.apps[0].kafka.app)
        for method, arguments in soak.feed.script:
            method(reference, *arguments)
        reference.catch_up()
        audit = Audit(soak.apps, soak.sensors, reference)
        print({topic: len(records) for topic, records in audit.records.items()}, f"and {len(reference.bars):,} bars")
        audit.check_against_the_reference(soak.imported_bars)
        audit.check_that_deleted_series_are_not_cited(soak.deleted_at)
        audit.check_bars()
        print(f"{audit.check_against_replay():,} of those were also compared with replay")

    assert {each["question"] for each in audit.records["outcomes"]} == set(QUESTIONS)
    assert any(each.get("alarm") for each in audit.records["decisions"])
    assert all(len(each["path"]["value"]) == 3 for each in audit.records["forecasts"])
