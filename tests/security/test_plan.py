"""`tercet topics plan`, which needs no broker."""

import json
import subprocess
from collections import defaultdict
from itertools import pairwise

from mined import run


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


def test_roles_get_the_principals_that_are_asked_for(capsys):
    def writers(topic, *flags):
        acls = json.loads(run(capsys, "topics", "plan", "--app", "a", "--json", *flags)[1])["acls"]
        assert len(acls) == len({tuple(acl.values()) for acl in acls})
        return [acl["principal"] for acl in acls if (acl["operation"], acl["name"]) == ("Write", topic)]

    assert writers("a.libraries", "--roles", "--ingest", "trades") == [
        "User:a-miner",
        "User:a-operator",
        "User:a-importer",
    ]
    assert writers("a.changes", "--roles") == ["User:a-operator", "User:a-importer"]
    assert writers("a.ticks", "--role", "feeder=User:CN=x,O=y", "--role", "importer=User:CN=x,O=y") == ["User:CN=x,O=y"]
    assert writers("a.relays", "--role", "relay", "--ingest-remote", "trades") == ["User:a-relay"]
    assert "needs its source" in run(capsys, "topics", "plan", "--role", "relay")[2]
    assert "needs its type" in run(capsys, "topics", "plan", "--role", "miner=ana")[2]
