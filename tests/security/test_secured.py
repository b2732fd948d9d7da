"""Logins, ACLs and a source on another cluster, on a real broker. They share a file so that they share the broker."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from argparse import Namespace
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import mined
import psutil
import pytest
import synthetic
from aiokafka import AIOKafkaConsumer
from deploy.shipped import needs
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth
from ingest.test_relay import FIELDS, KILLED_AT_COMMIT, by_series, trade
from security.secured import AWS_SECRET, PASSWORD, USER, assert_no_secret
from streams.rig import PATIENCE_S, TERCET, App, Worker, parts, wait_for

from tercet.cli.options import collect_options
from tercet.cli.ui.topic_source import TopicSource
from tercet.schemas.roles import ROLES
from tercet.schemas.settings import Kafka, TaskSwitches
from tercet.schemas.tasks import OPTIONAL_TASKS
from tercet.schemas.topics import Acl, Topics
from tercet.streams.kafka import admin
from tercet.streams.kafka.produce import home_partition, produce
from tercet.streams.kafka.security import NotAllowed, faust_credentials
from tercet.streams.kafka.topic_creation import create_topic
from tercet.streams.worker import process
from tercet.streams.worker.libraries import OutputTopics

METHODS = [
    "tls",
    "mutual",
    "clear",
    "plain",
    "scram-256",
    "scram-512",
    "oauth",
    pytest.param("iam", marks=needs("javac")),
]


@contextmanager
def running_worker(layers=synthetic.LAYERS, folder="worker"):
    """Yields a worker that is ready, and checks that it shows no secret and logs no error."""
    worker = Worker([*TERCET, "worker", "--all", "--layers", layers, "--idle", "1h"], Path.cwd() / folder)
    try:
        worker.wait_for(worker.is_ready)
        yield worker
        assert_no_secret(" ".join(psutil.Process(worker.process.pid).cmdline()) + worker.get("/metrics"))
        worker.stop()
    finally:
        worker.kill()
    assert_no_secret(worker.log)
    assert "ERROR" not in worker.log


def write(address, topic, *messages):
    produce(Kafka(broker=address), topic, ((0, None, message) for message in messages))


def current_settings():
    return collect_options(Namespace()).get(Kafka)


# Logins


@pytest.mark.parametrize("method", METHODS)
def test_each_client_library_logs_in_by_each_method(tenant, method, caplog):
    async def see_as_faust_would():
        login = credentials_to_aiokafka_auth(faust_credentials(current_settings()))
        async with AIOKafkaConsumer(bootstrap_servers=current_settings().broker, **login) as consumer:
            return await consumer.topics()

    plan = tenant.plan("--role", f"relay=User:{USER}")
    tenant.provision([topic for topic in plan["topics"] if topic["name"].endswith(("ticks", "rejects"))], plan["acls"])
    write(tenant.broker.address, tenant.source, b'{"time": 60, "value": 7}')
    tenant.log_in(method)
    tenant.succeed("ingest", tenant.source, "--exit")
    may_create_topics = f"{tenant.app}.relays" in tenant.admin.list_topics()
    assert ("Kafka will forget this relay's position" in caplog.text) != may_create_topics
    with admin.connect(current_settings()) as cluster:
        assert cluster.group_offsets(f"{tenant.app}-ingest-{tenant.source}", tenant.source, 1) == {0: 1}
    assert tenant.source in asyncio.run(see_as_faust_would())


@pytest.mark.soak
@pytest.mark.parametrize("method", ["mutual", "clear", "scram-512", METHODS[-1]])
def test_a_worker_logs_in_by_each_other_kind_of_method(tenant, method):
    tenant.log_in(method)
    tenant.provision_plan()
    synthetic.wave(10).write_csv("ticks.csv")
    tenant.succeed("feed", "ticks.csv")
    with running_worker() as worker:
        worker.wait_for(lambda: len(tenant.succeed("tail", "bars", "--exit").splitlines()) == 10)


@pytest.mark.parametrize(
    ("method", "changes", "cause"),
    [
        ("plain", {"sasl_password": PASSWORD + "x"}, "refused the password of 'svc'"),
        ("scram-512", {"sasl_password": PASSWORD + "x"}, "refused the password of 'svc'"),
        ("scram-256", {"sasl_username": "stranger"}, "refused the password of 'stranger'"),
        ("clear", {"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer SCRAM-SHA-256"),
        ("plain", {"tls_ca": "{secrets}/other-ca.pem"}, "certificate that cannot be trusted"),
        ("plain", {"tls_ca": ""}, "certificate that cannot be trusted"),
        ("tls", {"broker": "localhost:{tls_port}"}, "Hostname mismatch"),
        ("tls", {"broker": "{MUTUAL}"}, "a client certificate"),
        ("tls", {"broker": "{LOGIN}"}, "another --security-protocol"),
        ("plain", {"broker": "{CLEAR}"}, "hung up on a SASL_SSL connection"),
        ("plain", {"broker": "{TLS}"}, "does not use SASL"),
        ("tls", {"tls_ca": ""}, "hung up on a PLAINTEXT connection"),
        ("oauth", {"oauth_audience": "another"}, "refused the token of 'svc'"),
        ("oauth", {"broker": "{CLEAR}", "security_protocol": "SASL_PLAINTEXT", "tls_ca": ""}, "does not offer OAUTH"),
        ("iam", {"aws_region": "us-east-2"}, "refused the token that was signed for us-east-2"),
    ],
)
def test_a_refused_connection_names_its_cause(tenant, monkeypatch, method, changes, cause):
    monkeypatch.setattr(admin, "_CONNECT_TIMEOUT_MS", 100)
    broker = tenant.broker
    known = broker.listeners | {"secrets": broker.secrets, "tls_port": broker.listeners["TLS"].split(":")[1]}
    tenant.log_in(method, **{name: value.format(**known) for name, value in changes.items()})
    assert cause in tenant.fail("status")


def test_one_dead_address_hides_neither_a_login_nor_a_refusal(tenant):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        tenant.log_in("plain", broker=f"127.0.0.1:{reserved.getsockname()[1]},{tenant.broker.listeners['LOGIN']}")
        tenant.provision_plan()
        tenant.succeed("topics", "check")
        tenant.set(sasl_password="wrong")
        assert "refused the password" in tenant.fail("status")


@needs("javac")
def test_an_aws_profile_signs_in_place_of_the_environment(tenant, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "of another account")
    Path("aws-credentials").write_text(f"[data]\naws_access_key_id=MADEUP\naws_secret_access_key={AWS_SECRET}\n")
    tenant.log_in("iam")
    assert "refused the token" in tenant.fail("status")
    tenant.log_in("iam", aws_profile="absent")
    assert "cannot load AWS credentials" in tenant.fail("status")
    tenant.log_in("iam", aws_profile="data")
    assert f"does not allow this client to see {tenant.app}." in tenant.fail("status")


# ACLs


def site_reads_all():
    """Fills the source of `tercet ui` under the present login, and returns the problem that its pages would show."""
    source = TopicSource(current_settings())
    earlier = set(threading.enumerate())
    source.start()
    threads = [thread for thread in set(threading.enumerate()) - earlier if thread.name.startswith("_")]
    wait_for(lambda: source.problem or (source.status and source.share_read == 1))
    source.stopping.set()
    for thread in threads:
        thread.join()
    return source.problem


def granted(plan, principal=None):
    acls = (acl for acl in plan["acls"] if principal in (None, acl["principal"]))
    return {Acl(acl["operation"], acl["resource"], acl["name"]) for acl in acls}


def test_each_role_has_enough_acls_and_uses_them_all(tenant, broker):
    """Each role is an OAuth client. The worker's tokens expire as it runs, and the broker then hangs up on it."""

    def as_role(role, *arguments):
        tenant.log_in("oauth", oauth_client_id=f"{tenant.app}-{role}")
        return tenant.succeed(*arguments)

    def tail(kind):
        return [json.loads(line) for line in as_role("reader", "tail", kind, "--exit").splitlines()]

    far = App(broker.address, Path.cwd())
    relays = ("--ingest", tenant.source, "--ingest-remote", far.topics.bars)
    plan = tenant.plan("--roles", *relays[2:])
    tenant.provision(plan["topics"], plan["acls"])
    library = mined.wave_library()
    library.save("first.tercet")
    live = mined.later(synthetic.wave(300, seed=1, name="a"))
    live.head(150).write_csv("early.csv")
    live.tail(150).write_csv("late.csv")
    synthetic.wave(700, name="old").write_csv("history.csv")
    write(tenant.broker.address, tenant.source, b'{"time": 60, "value": 1, "series": "b"}', b"not JSON")
    with far:
        write(broker.address, far.topics.bars, b'{"time": 60, "value": 1, "series": "c"}')
    misplaced = (1 - home_partition(b"d", 2), b"d", b'{"time": 60, "value": 1}')
    produce(Kafka(broker=tenant.broker.address), f"{tenant.app}.ticks", [misplaced, (0, b"d", b"not JSON")])

    as_role("miner", "library", "publish", "first.tercet")
    tenant.broker.token_server.lifetimes_s[f"{tenant.app}-worker"] = 8
    expiries = tenant.broker.token_server.expiries[f"{tenant.app}-worker"]
    tenant.log_in("oauth", oauth_client_id=f"{tenant.app}-worker")
    with running_worker() as worker:
        first_sessions_end = expiries[-1]
        as_role("feeder", "feed", "early.csv", "--keep-open")
        assert '"b"' in as_role("relay", "ingest", tenant.source, "--dry-run")
        as_role("relay", "ingest", tenant.source, "--exit")
        for _ in range(2):  # the second reads where the first stopped
            as_role("relay", "ingest", far.topics.bars, "--source-broker", broker.address, "--exit")
        as_role("operator", "feed", "history.csv", "--backfill")
        worker.wait_for(lambda: time.time() > first_sessions_end and expiries[-1] > first_sessions_end)
        as_role("feeder", "feed", "late.csv")
        status = json.loads(as_role("reader", "status", "--wait", "--json"))
        as_role("operator", "series", "reset", "c", "--yes")
        as_role("operator", "series", "delete", "d", "--yes")
    assert {relay["topic"] for relay in status["relays"]} == {tenant.source, far.topics.bars}
    decisions = [(each["time"], each["kind"]) for each in tail("decisions") if each["series"] == "a"]
    assert decisions == [(each["time"], each["kind"]) for each in mined.records(live, library)]
    assert {bar["series"] for bar in tail("bars")} == {"a", "old"}
    assert all(map(tail, ("ticks", "outcomes", "rejects", "libraries")))
    as_role("reader", "explain", tail("decisions")[-1]["id"])
    assert "old" in as_role("reader", "series", "list")
    assert "old" in as_role("reader", "bars")
    assert "old" in as_role("reader", "search", "--like", "1,5,2,4,1,3,5,2")
    assert site_reads_all() == ""
    as_role("miner", "watch", "add", "dip", "--like", "1,5,2,4,1,3,5,2")
    assert "dip" in as_role("reader", "watch", "list")
    assert library.id in as_role("reader", "library", "list")
    as_role("miner", "watch", "remove", "dip")
    as_role("miner", "mine", "--layers", synthetic.LAYERS, "--rule", "unanimous", "--publish", "--force")
    assert_no_secret(Path("library.tercet").read_text())
    as_role("miner", "library", "activate", library.id)
    as_role("miner", "library", "prune", "--yes")

    as_role("feeder", "feed", "early.csv")  # so that the export has unread ticks
    as_role("reader", "export", "exported")
    copy = f"{tenant.app}-copy"
    copy_plan = tenant.plan("--app", copy, "--role", f"importer=User:{tenant.app}-importer", *relays[2:])
    tenant.provision(copy_plan["topics"], copy_plan["acls"], source_partitions=0)
    as_role("importer", "import", "exported", "--app", copy)
    assert "already been imported" in tenant.fail("import", "exported", "--app", copy)

    whole = granted(tenant.plan(*relays[2:]))
    unused = {}
    for role in ROLES:
        own = granted(plan, f"User:{tenant.app}-{role}")
        assert {acl for acl in own if acl.operation != "Describe"} <= whole
        used = tenant.broker.acls_used(f"{tenant.app}-{role}")
        unused[role] = (granted(copy_plan) if role == "importer" else own) - used
        as_role(role, "topics", "check", "--role", role, *relays)
    # An import reads these only if they already have records.
    assert unused.pop("importer") == {Acl("Read", "topic", f"{copy}.{kind}") for kind in ("bars", "relays")}
    assert not any(unused.values()), unused

    tenant.log_in("oauth", oauth_client_id=f"{tenant.app}-worker")
    with running_worker(folder="again"):  # or the unread ticks would stop a delete before its rights did
        tenant.run("status", "--wait")
    for role, command in (
        ("relay", ["library", "publish", "first.tercet", "--force"]),
        ("worker", ["library", "activate", library.id]),
        ("reader", ["feed", "late.csv"]),
        ("reader", ["series", "reset", "a", "--yes"]),
        ("reader", ["series", "delete", "a", "--yes"]),
        ("miner", ["series", "delete", "a", "--yes"]),
        ("reader", ["watch", "add", "dip", "--like", "1,5,2,4,1,3,5,2"]),
        ("feeder", ["feed", "history.csv", "--backfill"]),
        ("feeder", ["export", "forbidden"]),
    ):
        tenant.log_in("oauth", oauth_client_id=f"{tenant.app}-{role}")
        status, _, err = tenant.run(*command)
        assert status == 1, command
        assert f"does not allow the user '{tenant.app}-{role}'" in err.splitlines()[-1]
    tenant.log_in("oauth", oauth_client_id=f"{tenant.app}-operator")
    assert f"may write to {tenant.app}.bars" in tenant.run("topics", "check", "--role", "feeder")[2]


def test_each_missing_acl_is_named(tenant, monkeypatch):
    app = tenant.app
    source = tenant.source
    relay = f"{tenant.app}-ingest-{tenant.source}"
    tenant.log_in("plain")
    lacking = {
        ("Read", f"{app}.decisions"): "topic",
        ("Write", f"{app}.ticks"): "topic",
        ("Read", f"{app}.state"): "topic",
        ("Read", app): "group",
        ("Write", f"{app}-1"): "transactional-id",
        ("Read", source): "topic",
        ("Write", relay): "transactional-id",
    }
    tenant.provision_plan(without=lacking)
    named = {key: f"{key[0]} on the {resource} {key[1]}" for key, resource in lacking.items()}
    status, out, _ = tenant.run("topics", "check", "--ingest", source)
    assert (status, set(out.splitlines())) == (1, {f"no right to {acl}" for acl in named.values()})
    assert f"Describe on the group {app}\n" in tenant.run("topics", "check", "--role", "reader")[1]

    synthetic.wave(10).write_csv("ticks.csv")
    monkeypatch.setattr(process, "_WorkerProcess", None)  # once started, it would never return
    for message, causes in (
        (tenant.fail("worker"), [named["Read", f"{app}.state"], named["Read", app], named["Write", f"{app}-1"]]),
        (tenant.fail("ingest", source, "--exit"), [named["Read", source], named["Write", relay], f"{app}.ticks"]),
        (tenant.fail("feed", "ticks.csv"), [f"{app}.state"]),  # where it learns the app's zone and channels
        (tenant.fail("tail", "--exit"), [f"{app}.decisions"]),
        (tenant.fail("status"), [app]),
    ):
        for part in ("does not allow the user 'svc'", *causes, "tercet topics plan"):
            assert part in message


def test_topics_or_settings_that_may_not_be_described_are_named(tenant):
    tenant.log_in("plain")
    assert f"to see {tenant.app}.ticks" in tenant.fail("status")
    tenant.provision_plan(without=[("DescribeConfigs", f"{tenant.app}.state")])
    assert f"DescribeConfigs on the topic {tenant.app}.state" in tenant.fail("tail", "--exit")
    assert tenant.run("topics", "check")[1] == f"no right to DescribeConfigs on the topic {tenant.app}.state\n"


def test_a_missing_topic_that_may_not_be_created_is_named(tenant):
    tenant.log_in("plain")
    plan = tenant.plan()
    tenant.provision([topic for topic in plan["topics"] if not topic["name"].endswith("rejects")], plan["acls"])
    for command in (["tail", "--exit"], ["topics", "create"]):
        message = tenant.fail(*command)
        assert f"{tenant.app}.rejects does not exist" in message
        assert "tercet topics plan" in message


def test_an_app_whose_plan_had_no_changes_topic_runs_on_and_deletes_nothing(tenant):
    """As one that was set up for 0.2.0."""
    tenant.log_in("plain")
    plan = tenant.plan()
    changes = f"{tenant.app}.changes"
    tenant.provision(*([each for each in plan[part] if each["name"] != changes] for part in ("topics", "acls")))
    synthetic.wave(20, name="a").write_csv("ticks.csv")
    with running_worker():
        tenant.succeed("feed", "ticks.csv")
        tenant.succeed("status", "--wait")
        status, _, message = tenant.run("series", "delete", "a", "--yes")
    assert status == 1
    assert changes in message
    assert "tercet topics plan" in message
    assert '"a"' in tenant.succeed("series", "list", "--json")
    tenant.succeed("export", "exported")


def test_a_worker_writes_the_optional_tasks_that_it_has_acls_for_and_skips_the_others(tenant, caplog):
    tenant.log_in("plain")
    plan = tenant.plan()
    library = SimpleNamespace(id="new", companions=[(task, object()) for task in OPTIONAL_TASKS])
    tenant.set(forecasts=True, regimes=True)
    wider = tenant.plan()
    granted = [
        acl
        for acl in wider["acls"]
        if acl in plan["acls"] or acl["operation"] == "Read" or acl["name"].endswith("forecasts")
    ]
    tenant.provision(wider["topics"], granted)
    topic_info = {}
    output_topics = OutputTopics(current_settings(), TaskSwitches(), topic_info)
    assert output_topics.open_for(library) == ["forecasts"]
    assert list(topic_info) == [f"{tenant.app}.forecasts"]
    assert f"Write on the topic {tenant.app}.regimes" in caplog.text
    assert f"to see {tenant.app}.scenes" in caplog.text


# Topics


def test_create_makes_what_the_plan_says(tenant):
    tenant.set(broker=tenant.broker.address)
    status, out, _ = tenant.run("topics", "check")
    assert (status, out.count("does not exist")) == (1, len(Topics._fields))
    assert "cannot keep 3 copies" in tenant.fail("topics", "create", "--replicas", 3)
    with pytest.raises(NotAllowed, match="InvalidPartitions"):
        create_topic(tenant.admin, tenant.app, 0, 1, {})
    for _ in range(2):
        tenant.succeed("topics", "create", "--ingest", tenant.source)
    tenant.succeed("topics", "check")
    planned = {topic["name"]: topic["partitions"] for topic in tenant.plan()["topics"]}
    assert {t["name"]: len(t["partitions"]) for t in tenant.admin.describe_topics(list(planned))} == planned
    assert "replication factor of 1, not 2" in tenant.run("topics", "check", "--replicas", 2)[1]


def test_check_names_each_problem(tenant):
    tenant.set(broker=tenant.broker.address)
    topics = {topic["name"].split(".")[1]: topic for topic in tenant.plan()["topics"]}
    del topics["outcomes"]
    topics["bars"]["settings"] = {"retention.bytes": "1000000000"}  # deliberate, unlike the week that it inherits
    topics["libraries"]["partitions"] = topics["state"]["partitions"] = 3
    topics["state"]["settings"]["cleanup.policy"] = "delete"
    tenant.provision(topics.values(), [])
    status, out, _ = tenant.run("topics", "check", "--ingest", "absent")
    assert status == 1
    problems = (
        "absent does not exist",
        "outcomes does not exist",
        "libraries has 3 partitions, not 1",
        "state was made for 3",
        "bars has retention.ms=604800000",
        "state has cleanup.policy=delete",
    )
    assert len(out.splitlines()) == len(problems)
    assert [problem for problem in problems if problem not in out] == []


# A source on another cluster


def test_a_relay_from_another_cluster_is_exact_across_kills(tenant, broker):
    """The source is on the secured broker, under a login that may only read it. The app is on a plain one."""

    def relayed():
        found = {}
        for message in app.read("ticks"):
            found.setdefault(message["key"], []).append(int(json.loads(message["tick"])["value"]))
        return found

    source = Kafka(broker=tenant.broker.address)
    read = {"principal": f"User:{USER}", "operation": "Read", "resource": "topic", "name": tenant.source}
    tenant.provision([], [read], source_partitions=3)
    for first in range(0, 2400, 400):  # a batch each, so that there are many fetches and transactions
        messages = [*map(trade, range(first, first + 400)), b"bad %d" % first]
        produce(source, tenant.source, ((number % 7 % 3, None, text) for number, text in enumerate(messages)))
    with App(broker.address, Path.cwd(), partitions=2) as app:
        tenant.set(broker=broker.address, app=app.kafka.app, client_settings="compression.type=zstd")
        relay = ["ingest", tenant.source, *FIELDS, "--exit"]
        tenant.log_in("scram-512", prefix="source_", sasl_password="wrong")
        assert f"{tenant.broker.listeners['LOGIN']} refused the password" in tenant.fail(*relay)
        tenant.log_in("scram-512", prefix="source_", client_settings="client.id=far,client.rack=a")
        assert "does not allow the user 'svc' Read on the topic theirs" in tenant.fail("ingest", "theirs")

        for moment in ("after", "before"):
            killed = subprocess.run([sys.executable, "-c", KILLED_AT_COMMIT, moment, *relay], timeout=PATIENCE_S)
            assert killed.returncode == -9
        (position,) = json.loads(tenant.run("status", "--json")[1])["relays"]
        assert 0 < position["lag"] < 2406
        tenant.succeed(*relay)
        tenant.succeed(*relay)
        assert relayed() == by_series(2400)
        assert sorted(int(reject["tick"][4:]) for reject in app.read("rejects")) == list(range(0, 2400, 400))

        (old,) = tenant.admin.describe_topics([tenant.source])
        tenant.admin.delete_topics([tenant.source])
        tenant.provision([], [], source_partitions=3)
        wait_for(lambda: tenant.admin.describe_topics([tenant.source])[0]["topic_id"] not in (None, old["topic_id"]))
        assert "give a new --relay" in tenant.fail(*relay)


def test_a_relay_goes_on_when_its_source_gets_a_login_of_its_own(tenant):
    tenant.set(broker=tenant.broker.address)
    tenant.provision_plan()
    for number in range(2):
        write(tenant.broker.address, tenant.source, trade(number))
        tenant.succeed("ingest", tenant.source, *FIELDS, "--exit")
        tenant.log_in("clear", prefix="source_")
    assert len(tenant.succeed("tail", "ticks", "--exit").splitlines()) == 2
    assert "the app's own topics" in tenant.fail("ingest", f"{tenant.app}.ticks", "--exit")


@pytest.mark.soak
def test_a_worker_and_a_relay_outlast_their_token_endpoint(tenant, broker):
    live = mined.later(synthetic.wave(600, seed=1, name="a"))
    check_outage(tenant, broker, live, mined.wave_library())


def check_outage(tenant, broker, live, library):
    """Ticks come from another cluster. The relay is killed, and then every token expires while no new one is given."""

    def start_relay():
        command = [*TERCET, "ingest", far.topics.bars, "--source-broker", broker.address]
        process = far.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        far.callback(process.kill)
        assert process.stderr.readline().startswith("Relaying")
        return process

    def send(messages):
        with pytest.MonkeyPatch.context() as environment:
            environment.delenv("TERCET_OAUTH_CLIENT_SECRET")
            write(broker.address, far.topics.bars, *messages)

    def decisions():
        return [json.loads(line) for line in tenant.succeed("tail", "--exit", "--oauth-client-id", USER).splitlines()]

    server = tenant.broker.token_server
    client = f"{tenant.app}-brief"
    first, second, third = parts(live.write_ndjson().encode().splitlines(), 3)
    expected = mined.records(live, library, app=tenant.app)[:-1]  # the last bar stays open
    library.save("library.tercet")
    with App(broker.address, Path.cwd()) as far:
        plan = tenant.plan("--principal", f"User:{client}", "--ingest-remote", far.topics.bars)
        tenant.provision(plan["topics"], plan["acls"] + tenant.plan("--role", f"reader=User:{USER}")["acls"])
        server.lifetimes_s[client] = 8
        tenant.log_in("oauth", oauth_client_id=client, client_settings="client.id=brief,compression.type=lz4")
        tenant.succeed("library", "publish", "library.tercet")
        with running_worker(str(library.layout.layers)) as worker:
            relay = start_relay()
            send(first)
            worker.wait_for(decisions)
            relay.kill()
            relay = start_relay()
            server.canned[client] = (503, "")
            worker.wait_for(lambda: time.time() > server.expiries[client][-1] + 1)
            send(second)
            outage_ends = time.time() + 12
            worker.wait_for(lambda: time.time() > outage_ends)
            assert len(decisions()) < len(expected) / 2
            del server.canned[client]
            send(third)
            worker.wait_for(lambda: relay.poll() is not None or len(decisions()) >= len(expected))
            relay.terminate()
            logged = relay.stderr.read()
            assert relay.wait() == 0, logged
    assert decisions()[: len(expected)] == expected
    assert_no_secret(logged)
    assert "cannot be renewed" in logged
    assert "cannot be renewed" in worker.log
