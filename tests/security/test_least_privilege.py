"""Every command on a secured broker, under exactly the ACLs that the plan prints."""

import json
from argparse import Namespace
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import mined
import psutil
import pytest
import synthetic
from kafka import KafkaProducer
from security.secured import assert_no_secret
from streams.rig import TERCET, Worker, tercet

from tercet.cli.options import collect_options
from tercet.schemas.settings import Kafka, TaskSwitches
from tercet.schemas.tasks import OPTIONAL_TASKS
from tercet.streams.worker.libraries import OutputTopics


@contextmanager
def running_worker():
    """Yields a worker that is ready, and checks that it shows no secret and logs no error."""
    worker = Worker([*TERCET, "worker", "--all", "--layers", synthetic.LAYERS, "--idle", "1h"], Path.cwd() / "worker")
    try:
        worker.wait_for(worker.is_ready)
        yield worker
        assert_no_secret(" ".join(psutil.Process(worker.process.pid).cmdline()) + worker.get("/metrics"))
        worker.stop()
    finally:
        worker.kill()
    assert_no_secret(worker.log)
    assert "ERROR" not in worker.log


def catch_up(tenant, worker):
    worker.wait_for(lambda: "Lag       0 " in tenant.succeed("status"))


def write_source(tenant, *messages):
    with KafkaProducer(bootstrap_servers=tenant.broker.address) as producer:
        for message in messages:
            producer.send(tenant.source, message).get(120)


def test_the_plans_acls_are_enough_for_every_command(tenant):
    tenant.log_in("scram-512")
    tenant.provision_plan()
    tenant.succeed("topics", "check", "--ingest", tenant.source)
    library = mined.wave_library()
    library.save("first.tercet")
    tenant.succeed("library", "publish", "first.tercet")
    synthetic.wave(1500, name="a").write_csv("history.csv")
    mined.later(synthetic.wave(300, seed=1, name="a")).write_csv("live.csv")
    write_source(tenant, b'{"time": 60, "value": 1, "series": "b"}', b"not JSON")

    with running_worker() as worker:
        tenant.succeed("feed", "history.csv", "--backfill")
        tenant.succeed("feed", "live.csv")
        tenant.succeed("ingest", tenant.source, "--exit")
        catch_up(tenant, worker)
        read = {
            kind: tenant.succeed("tail", kind, "--exit").splitlines()
            for kind in ("ticks", "bars", "decisions", "outcomes", "rejects", "libraries")
        }
        assert all(read.values())
        assert len(read["bars"]) == 1800
        assert any(json.loads(line)["key"] == "b" for line in read["ticks"])
        assert {json.loads(line)["library"] for line in read["decisions"]} == {library.id}

        fresh = tenant.succeed("mine", "--layers", synthetic.LAYERS, "--publish", "--force").strip()
        assert_no_secret(Path("library.tercet").read_text())
        tenant.succeed("library", "activate", library.id)
        listed = map(json.loads, tenant.succeed("library", "list", "--json").splitlines())
        assert {entry["id"]: entry["active"] for entry in listed} == {library.id: True, fresh: False}


@pytest.mark.parametrize("method", ["mutual", "clear"])
def test_a_worker_logs_in_with_each_other_kind_of_faust_credentials(tenant, method):
    tenant.log_in(method)
    tenant.provision_plan()
    synthetic.wave(10).write_csv("ticks.csv")
    tenant.succeed("feed", "ticks.csv")
    with running_worker() as worker:
        worker.wait_for(lambda: len(tenant.succeed("tail", "bars", "--exit").splitlines()) == 10)


@pytest.mark.parametrize("method", ["tls", "plain", "scram-256"])
def test_both_client_libraries_log_in_by_each_other_method(tenant, method):
    tenant.log_in(method)
    tenant.provision_plan()
    write_source(tenant, b'{"time": 60, "value": 7}')
    tenant.succeed("ingest", tenant.source, "--exit")
    assert json.loads(json.loads(tenant.succeed("tail", "ticks", "--exit"))["tick"])["value"] == 7


def test_each_missing_acl_is_named(tenant):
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

    synthetic.wave(10).write_csv("ticks.csv")
    worker = tercet("worker")  # it never returns, so it cannot run in this process
    assert (worker.returncode, len(worker.stderr.splitlines())) == (1, 1)
    for message, causes in (
        (worker.stderr, [named["Read", f"{app}.state"], named["Read", app], named["Write", f"{app}-1"]]),
        (tenant.fail("ingest", source, "--exit"), [named["Read", source], named["Write", relay], f"{app}.ticks"]),
        (tenant.fail("feed", "ticks.csv"), [f"{app}.state"]),  # where it learns the app's zone and channels
        (tenant.fail("tail", "--exit"), [f"{app}.decisions"]),
        (tenant.fail("status"), [app]),
    ):
        for part in ("does not allow the user 'svc'", *causes, "tercet topics plan"):
            assert part in message


def test_topics_or_settings_that_may_not_be_described_are_named(tenant):
    tenant.log_in("plain")
    assert f"to see {tenant.app}.bars, " in tenant.fail("status")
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
    output_topics = OutputTopics(collect_options(Namespace()).get(Kafka), TaskSwitches(), topic_info)
    assert output_topics.open_for(library) == ["forecasts"]
    assert list(topic_info) == [f"{tenant.app}.forecasts"]
    assert f"Write on the topic {tenant.app}.regimes" in caplog.text
    assert f"to see {tenant.app}.scenes" in caplog.text
