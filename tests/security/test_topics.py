"""`tercet topics plan`, `check` and `create`, apart from missing ACLs."""

import json
import subprocess
from collections import defaultdict
from itertools import pairwise

import pytest
from mined import run

from tercet.schemas.topics import Topics
from tercet.streams.kafka.security import NotAllowed
from tercet.streams.kafka.topic_creation import create_topic


def test_the_plans_script_matches_its_json_once_a_shell_has_parsed_it(capsys):
    principal = "User:CN=o'brien $HOME,O=a b"
    arguments = ["topics", "plan", "--app", "a", "--partitions", 2, "--principal", principal, "--ingest", "trades:eu"]
    plan = json.loads(run(capsys, *arguments, "--json")[1])
    # Kafka's tools are replaced by functions that print their arguments.
    tools = "".join(f"{tool}() {{ printf '%s\\t' \"$@\"; echo; }}\n" for tool in ("kafka-topics.sh", "kafka-acls.sh"))
    script = tools + run(capsys, *arguments, "--command-config", "my admin")[1]
    topics = []
    acls = []
    for line in subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines():
        given = defaultdict(list)
        parts = line.split("\t")
        for flag, value in pairwise(parts):
            given[flag.removeprefix("--")].append(value)
        assert given["command-config"] == ["my admin"]
        if "create" in given:
            counts = int(*given["partitions"]), int(*given["replication-factor"])
            topics.append([*given["topic"], *counts, dict(each.split("=") for each in given["config"])])
        else:
            for kind in ("topic", "group", "transactional-id"):
                acls += [[*given["allow-principal"], "literal", *given["operation"], kind, n] for n in given[kind]]
    assert topics == [list(topic.values()) for topic in plan["topics"]]
    assert sorted(acls) == sorted(list(acl.values()) for acl in plan["acls"])
    safe = {"cleanup.policy": "delete", "min.insync.replicas": "2", "unclean.leader.election.enable": "false"}
    assert topics[0] == ["a.ticks", 2, 3, safe]
    assert [acl[2:] for acl in acls if acl[4] == "trades"] == [["Read", "topic", "trades"]]
    assert {acl[4] for acl in acls if acl[3] != "topic"} == {"a", "a-0", "a-1", "a-import", "a-ingest-eu"}


def test_create_makes_what_the_plan_says(tenant):
    tenant.set(broker=tenant.broker.address)
    status, out, _ = tenant.run("topics", "check")
    assert (status, out.count("does not exist")) == (1, len(Topics._fields))
    assert "cannot keep 3 copies" in tenant.fail("topics", "create", "--replicas", 3)
    with pytest.raises(NotAllowed, match="InvalidPartitions"):
        create_topic(tenant.admin, tenant.app, 0, 1, {})
    for _ in range(2):
        tenant.succeed("topics", "create")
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
