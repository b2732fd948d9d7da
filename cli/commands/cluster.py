"""The commands that set Kafka up: `broker` and `topics`."""

import json
import logging
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Options, StandaloneSwitches, TaskSwitches, tasks_switched_on
from ...schemas.topics import DEFAULT_PARTITIONS, MAX_REPLICAS, ClusterPlan, app_acls, planned_topics
from ..console import print_note
from ..options import add_command, add_settings

log = logging.getLogger(__name__)

_MAX_PORT = 65535


def declare_broker(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=9092, help="Default: %(default)s.")
    parser.add_argument(
        "--dir", type=Path, default=Path("tercet-data/broker"), help="Where it keeps its topics. Default: %(default)s."
    )


def run_broker(arguments: Namespace, options: Options) -> None:
    """Run a single-node Apache Kafka on loopback, in the foreground."""
    from ...streams.broker import KAFKA_VERSION, LocalBroker

    if not 1 <= arguments.port <= _MAX_PORT:
        raise TercetError(f"--port must be between 1 and {_MAX_PORT}")
    broker = LocalBroker(arguments.dir, arguments.port)
    command = broker.prepare()
    print_note(f"Starting Apache Kafka {KAFKA_VERSION} on {broker.address}. Ctrl-C stops it.")
    os.execv(command[0], command)  # signals reach Java itself, so nothing can be left behind


def declare_topics(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    one_on_each_broker = f"one on each broker, up to {MAX_REPLICAS}"

    plan = add_command(actions, "plan", _plan)
    _add_replicas_flag(plan, default_help=str(MAX_REPLICAS))
    _add_ingest_flag(plan)
    plan.add_argument("--principal", help="Who gets the ACLs. Default: User: and the SASL user, or the app.")
    plan.add_argument("--command-config", metavar="FILE", help="The administrator's file for Kafka's tools.")
    plan.add_argument("--json", action="store_true", help="Print JSON in place of commands.")

    check = add_command(actions, "check", _check)
    _add_replicas_flag(check, default_help=one_on_each_broker)
    _add_ingest_flag(check)

    create = add_command(actions, "create", _create)
    _add_replicas_flag(create, default_help=one_on_each_broker)

    for action in (plan, check, create):
        add_settings(action, Kafka, TaskSwitches, StandaloneSwitches)


def _add_replicas_flag(parser: ArgumentParser, default_help: str) -> None:
    parser.add_argument(
        "--replicas", type=_parse_replicas, metavar="N", help=f"Copies of each partition. Default: {default_help}."
    )


def _parse_replicas(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,2}", text):
        raise ArgumentTypeError("give a whole number from 1 to 999")
    return int(text)


def _add_ingest_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ingest",
        action="append",
        default=[],
        type=_parse_topic_and_relay,
        metavar="TOPIC[:RELAY]",
        help="Include what `tercet ingest TOPIC [--relay RELAY]` needs. Repeat it for each.",
    )


def _parse_topic_and_relay(text: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(?P<topic>[\w.-]+)(?::(?P<relay>[\w.-]+))?", text, re.ASCII)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not TOPIC or TOPIC:RELAY")
    return match["topic"], match["relay"]


def run_topics(arguments: Namespace, options: Options) -> None:
    """Plan, check or create the topics and ACLs that an app needs."""
    arguments.action(arguments, options)


def _plan(arguments: Namespace, options: Options) -> None:
    """Print the topics and the least ACLs, as commands for Kafka's tools. It needs no broker."""
    kafka = options.get(Kafka)
    tasks = tasks_switched_on(options)
    principal = arguments.principal or f"User:{kafka.sasl_username or kafka.app}"
    if not re.fullmatch(r"\w+:.+", principal):
        raise TercetError(f"--principal needs its type, as in User:{principal}")
    partitions = kafka.partitions or DEFAULT_PARTITIONS
    topics = planned_topics(kafka.app, partitions, arguments.replicas or MAX_REPLICAS, tasks)
    plan = ClusterPlan(topics, principal, app_acls(kafka.app, partitions, arguments.ingest, tasks))
    if arguments.json:
        print(json.dumps(plan.as_json(), indent=2))
    else:
        print(*plan.as_script(kafka.broker, arguments.command_config), sep="\n")


def _check(arguments: Namespace, options: Options) -> None:
    """Name each problem with the topics, and each ACL that is missing. Run it with the app's credentials."""
    from ...streams.kafka.admin import connect, find_problems
    from ...streams.kafka.security import SEE_PLAN

    kafka = options.get(Kafka)
    with connect(kafka, tasks_switched_on(options)) as cluster:
        problems = list(find_problems(cluster, arguments.ingest, arguments.replicas))
    if problems:
        print(*problems, sep="\n")
        raise TercetError(f"the cluster is not ready for the app {kafka.app!r}. {SEE_PLAN}")
    log.info(f"The topics and ACLs of the app {kafka.app!r} are in order.")


def _create(arguments: Namespace, options: Options) -> None:
    """Create the topics that are missing. It changes no topic that exists, and no ACL."""
    from ...streams.kafka.admin import connect

    with connect(options.get(Kafka), tasks_switched_on(options)) as cluster:
        existing = cluster.describe()
        created = sorted(cluster.ensure_topics(arguments.replicas).keys() - existing.keys())
    log.info(f"Created {', '.join(created)}." if created else "No topic was missing.")
