"""Real brokers in the shapes that production has: several nodes, quotas, policies and older releases."""

import subprocess
from contextlib import ExitStack, contextmanager

from aiokafka.protocol.metadata import MetadataRequest
from kafka.protocol.admin import AlterClientQuotasRequest
from streams.rig import wait_for

from tercet.schemas.settings import Kafka
from tercet.streams import broker as brokers
from tercet.streams.broker import HOST, LocalBroker, find_java, free_port
from tercet.streams.kafka.security import ask_any_broker


def set_quota(app, **rates):
    """Sets quotas on the app's client id. kafka-python has the request, but no call for it."""
    entry = AlterClientQuotasRequest.EntryData
    entity = [entry.EntityData(entity_type="client-id", entity_name=app.kafka.app)]
    changes = [entry.OpData(key=name, value=float(rate), remove=False) for name, rate in rates.items()]
    request = AlterClientQuotasRequest(entries=[entry(entity=entity, ops=changes)], validate_only=False)
    (answer,) = app.admin._manager.run(app.admin._send_request_to_controller, request).entries
    assert not answer.error_code, answer


@contextmanager
def two_brokers(folder):
    """Yields a cluster of two brokers. The first is also the only controller, so the cluster outlives the second."""
    first = LocalBroker(folder / "first")
    second = LocalBroker(folder / "second")
    second.settings |= {
        "node.id": 2,
        "process.roles": "broker",
        "listeners": f"PLAINTEXT://{second.address}",
        "controller.quorum.voters": first.settings["controller.quorum.voters"],
    }
    with ExitStack() as stack:
        for broker in first, second:
            stack.callback(broker.stop, 0)
            broker.start()
        for broker in first, second:
            broker.wait_until_ready()
        wait_for(lambda: len(ask_any_broker(Kafka(broker=first.address), [MetadataRequest([])])[0].brokers) == 2)
        yield first, second


@contextmanager
def zookeeper_broker(folder, settings=()):
    """Yields a broker with a ZooKeeper, without which releases before 3 have no transactions."""
    folder.mkdir()
    java = [find_java(), "-Xmx512m", "-Dzookeeper.admin.enableServer=false", "-cp", brokers.fetch_jars()]
    port = free_port()
    (folder / "zoo.cfg").write_text(f"dataDir={folder}/zoo\nclientPort={port}\nclientPortAddress={HOST}\n")
    broker = LocalBroker(folder)
    own = {
        name: value for name, value in broker.settings.items() if not name.startswith(("controller", "process", "node"))
    }
    own |= {"listeners": f"PLAINTEXT://{broker.address}", "zookeeper.connect": f"{HOST}:{port}", **dict(settings)}
    (folder / "server.properties").write_text("".join(f"{name}={value}\n" for name, value in own.items()))
    with ExitStack() as stack, (folder / "broker.log").open("w") as log:
        for main, config in (
            ("org.apache.zookeeper.server.ZooKeeperServerMain", "zoo.cfg"),
            ("kafka.Kafka", "server.properties"),
        ):
            broker.process = stack.enter_context(
                subprocess.Popen([*java, main, folder / config], stdout=log, stderr=log)
            )
            stack.callback(broker.process.kill)
        broker.wait_until_ready()
        yield broker
