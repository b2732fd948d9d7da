"""The commands that set Kafka up: `broker` and `topics`."""

import json
import logging
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.roles import ROLES, AppShape, RelaySource, role_acls
from ...schemas.settings import Kafka, Options, StandaloneSwitches, TaskSwitches, tasks_switched_on
from ...schemas.topics import DEFAULT_PARTITIONS, MAX_REPLICAS, TOPIC_SETTINGS, Acl, ClusterPlan, planned_topics
from ..console import confirm, print_note
from ..options import add_command, add_settings, add_yes_flag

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
    who = plan.add_mutually_exclusive_group()
    who.add_argument("--principal", help="Who gets every role's ACLs. Default: User: and the SASL user, or the app.")
    who.add_argument("--roles", action="store_true", help="Give each role's ACLs to its own User:APP-ROLE.")
    who.add_argument(
        "--role",
        action="append",
        type=_parse_role_and_principal,
        metavar="ROLE[=PRINCIPAL]",
        help=f"Give only this role's ACLs: {', '.join(ROLES)}. Repeat it for each.",
    )
    plan.add_argument("--command-config", metavar="FILE", help="The administrator's file for Kafka's tools.")
    plan.add_argument("--json", action="store_true", help="Print JSON in place of commands.")

    check = add_command(actions, "check", _check)
    _add_replicas_flag(check, default_help=one_on_each_broker)
    check.add_argument("--role", choices=list(ROLES), help="Check only what this role needs.")

    create = add_command(actions, "create", _create)
    _add_replicas_flag(create, default_help=one_on_each_broker)

    for action in (plan, check, create):
        _add_ingest_flags(action)
        add_settings(action, Kafka, TaskSwitches, StandaloneSwitches)

    delete = add_command(actions, "delete", _delete)
    add_yes_flag(delete)
    add_settings(delete, Kafka)


def _add_replicas_flag(parser: ArgumentParser, default_help: str) -> None:
    parser.add_argument(
        "--replicas", type=_parse_replicas, metavar="N", help=f"Copies of each partition. Default: {default_help}."
    )


def _parse_replicas(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,2}", text):
        raise ArgumentTypeError("give a whole number from 1 to 999")
    return int(text)


def _add_ingest_flags(parser: ArgumentParser) -> None:
    for flag, is_remote, help_text in (
        ("--ingest", False, "Include what `tercet ingest TOPIC [--relay RELAY]` needs. Repeat it for each."),
        ("--ingest-remote", True, "The same, for a relay with a --source-broker."),
    ):
        parser.add_argument(
            flag,
            dest="relays",
            action="append",
            default=[],
            type=partial(_parse_relay, is_remote=is_remote),
            metavar="TOPIC[:RELAY]",
            help=help_text,
        )


def _parse_relay(text: str, is_remote: bool) -> RelaySource:
    match = re.fullmatch(r"(?P<topic>[\w.-]+)(?::(?P<relay>[\w.-]+))?", text, re.ASCII)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not TOPIC or TOPIC:RELAY")
    return RelaySource(match["topic"], match["relay"], is_remote)


def _parse_role_and_principal(text: str) -> tuple[str, str]:
    role, _, principal = text.partition("=")
    if role not in ROLES:
        raise ArgumentTypeError(f"{role!r} is not one of {', '.join(ROLES)}")
    return role, principal


def run_topics(arguments: Namespace, options: Options) -> None:
    """Plan, check, create or delete the topics and ACLs that an app needs."""
    arguments.action(arguments, options)


def _plan(arguments: Namespace, options: Options) -> None:
    """Print the topics and the least ACLs, as commands for Kafka's tools. It needs no broker."""
    kafka = options.get(Kafka)
    shape = _app_shape(arguments, options)
    topics = planned_topics(kafka.app, shape.partitions, arguments.replicas or MAX_REPLICAS, shape.optional_topics)
    plan = ClusterPlan(topics, _acls_by_principal(arguments, kafka, shape))
    if arguments.json:
        print(json.dumps(plan.as_json(), indent=2))
    else:
        print(*plan.as_script(kafka.broker, arguments.command_config), sep="\n")


def _app_shape(arguments: Namespace, options: Options) -> AppShape:
    kafka = options.get(Kafka)
    return AppShape(kafka.app, kafka.partitions or DEFAULT_PARTITIONS, tasks_switched_on(options), arguments.relays)


def _acls_by_principal(arguments: Namespace, kafka: Kafka, shape: AppShape) -> dict[str, list[Acl]]:
    grants: list[tuple[str | None, str]] = [(None, arguments.principal or f"User:{kafka.login_name or kafka.app}")]
    if arguments.roles:
        grants = [(role, "") for role in ROLES if shape.relays or role != "relay"]
    by_principal: dict[str, list[Acl]] = {}
    for role, given in arguments.role or grants:
        _refuse_relay_without_source(role, shape)
        principal = given or f"User:{kafka.app}-{role}"
        if not re.fullmatch(r"\w+:.+", principal):
            raise TercetError(f"a principal needs its type, as in User:{principal}")
        acls = by_principal.setdefault(principal, [])
        acls += [acl for acl in role_acls(shape, role) if acl not in acls]
    return by_principal


def _refuse_relay_without_source(role: str | None, shape: AppShape) -> None:
    if role == "relay" and not shape.relays:
        raise TercetError("the role relay needs its source: give --ingest TOPIC, or --ingest-remote TOPIC")


def _check(arguments: Namespace, options: Options) -> None:
    """Name each problem with the topics, and each ACL that is missing. Run it with the app's credentials."""
    from ...streams.kafka.admin import connect
    from ...streams.kafka.plan_check import find_problems
    from ...streams.kafka.security import SEE_PLAN

    kafka = options.get(Kafka)
    shape = _app_shape(arguments, options)
    _refuse_relay_without_source(arguments.role, shape)
    with connect(kafka, shape.optional_topics) as cluster:
        problems = list(find_problems(cluster, shape, arguments.role, arguments.replicas))
    if problems:
        print(*problems, sep="\n")
        raise TercetError(f"the cluster is not ready for the app {kafka.app!r}. {SEE_PLAN}")
    log.info(f"The topics and ACLs of the app {kafka.app!r} are in order.")


def _create(arguments: Namespace, options: Options) -> None:
    """Create the topics that are missing. It changes no topic that exists, and no ACL."""
    from ...streams.kafka.admin import connect

    with connect(options.get(Kafka), _app_shape(arguments, options).optional_topics) as cluster:
        existing = cluster.describe()
        created = sorted(cluster.ensure_topics(arguments.replicas).keys() - existing.keys())
    log.info(f"Created {', '.join(created)}." if created else "No topic was missing.")


def _delete(arguments: Namespace, options: Options) -> None:
    """Delete all of an app's topics, and its workers' and relays' groups, for good. Stop those first."""
    from ...streams.kafka.admin import connect
    from ...streams.relay_positions import read_relay_positions

    kafka = options.get(Kafka)
    with connect(kafka, list(TOPIC_SETTINGS)) as cluster:
        topics = cluster.describe()
        if not topics:
            raise TercetError(f"nothing was deleted, as the app {kafka.app!r} has no topics")
        if cluster.group_members(kafka.app):
            raise TercetError(f"nothing was deleted, as the app {kafka.app!r} has workers running: stop them first")
        for name, (_, partitions) in sorted(topics.items()):
            count = sum(cluster.end_offsets(name, partitions)) - sum(cluster.start_offsets(name, partitions))
            print_note(f"{name}: up to {count:,} records")
        confirm(f"Delete these {len(topics)} topics from {kafka.broker}?", arguments.yes)
        relays = [each for each in read_relay_positions(cluster) if each.seen_us and not each.source_broker]
        groups = [kafka.app, *(RelaySource(each.topic, each.name).id_in(kafka.app) for each in relays)]
        cluster.admin.delete_topics(list(topics))
        cluster.admin.delete_groups(groups)  # a new app of this name must not find their offsets
    log.info(f"Deleted the topics of the app {kafka.app!r}.")
