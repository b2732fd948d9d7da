"""Workers and brokers for the tests of random faults."""

import shutil
import signal
import time
from contextlib import ExitStack, contextmanager

from streams.rig import crc32_partition, wait_for

from tercet.streams.broker import LocalBroker, free_port
from tercet.streams.kafka.produce import home_partition


class Fleet:
    """An app's workers, the faults that can hit them, and a supervisor that restarts any that has exited."""

    def __init__(self, app, rng, *flags, faults=("small_fetches",)):
        """Every worker gets the `flags`, and half of them the `faults` of `faults.py`."""
        self.app = app
        self.rng = rng
        self.flags = flags
        self.faults = faults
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
        worker.log_start = len(worker.log)  # so that its next fault waits until it has joined again

    def wipe(self, worker):
        worker.kill()
        shutil.rmtree(worker.data_dir, ignore_errors=True)

    def freeze(self, worker):
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(1, 4))  # on either side of the session timeout
        worker.process.send_signal(signal.SIGCONT)

    def scale_up(self, _=None):
        flags = self.rng.choice([[], ["--standbys", 1], ["--evict-after", "200ms"]])
        self.workers.append(self.app.worker(*self.flags, *flags, faults=self.rng.choice([(), self.faults])))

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


@contextmanager
def three_brokers(folder):
    """Yields the brokers of a cluster that goes on without any one of them."""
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
            brokers.append(LocalBroker(folder / f"broker-{node}", port, replicated | own))
            stack.callback(brokers[-1].stop, 0)
            brokers[-1].start()
        for broker in brokers:
            broker.wait_until_ready()
        yield brokers


def is_fully_replicated(app):
    partitions = (partition for topic in app.admin.describe_topics() for partition in topic["partitions"])
    return all(len(partition["isr_nodes"]) == 3 for partition in partitions)
