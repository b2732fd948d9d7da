"""Plan, check or create the topics and ACLs that an app needs."""

import json
import logging
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Options, TaskSwitches
from ...schemas.topics import DEFAULT_PARTITIONS, MOST_REPLICAS, ClusterPlan, app_acls, planned_topics
from ..options import add_settings

log = logging.getLogger(__name__)


def declare(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for act in (_plan, _check, _create):
        own = actions.add_parser(act.__name__[1:], help=act.__doc__, description=act.__doc__, allow_abbrev=False)
        own.set_defaults(action=act)
        default = MOST_REPLICAS if act is _plan else f"one on each broker, up to {MOST_REPLICAS}"
        own.add_argument("--replicas", type=_count, metavar="N", help=f"Copies of each partition. Default: {default}.")
        if act is not _create:
            own.add_argument(
                "--ingest",
                action="append",
                default=[],
                type=_relay,
                metavar="TOPIC[:RELAY]",
                help="Include what `tercet ingest TOPIC [--relay RELAY]` needs. Repeat it for each.",
            )
        if act is _plan:
            own.add_argument("--principal", help="Who gets the ACLs. Default: User: and the SASL user, or the app.")
            own.add_argument("--command-config", metavar="FILE", help="The administrator's file for Kafka's tools.")
            own.add_argument("--json", action="store_true", help="Print JSON in place of commands.")
        add_settings(own, Kafka, TaskSwitches)


def run(arguments: Namespace, options: Options) -> None:
    arguments.action(arguments, options.get(Kafka), options.get(TaskSwitches).on)


def _plan(arguments: Namespace, kafka: Kafka, companions: tuple[str, ...]) -> None:
    """Print the topics and the least ACLs, as commands for Kafka's tools. It needs no broker."""
    principal = arguments.principal or f"User:{kafka.sasl_username or kafka.app}"
    if not re.fullmatch(r"\w+:.+", principal):
        raise TercetError(f"--principal needs its type, as in User:{principal}")
    partitions = kafka.partitions or DEFAULT_PARTITIONS
    topics = planned_topics(kafka.app, partitions, arguments.replicas or MOST_REPLICAS, companions)
    plan = ClusterPlan(topics, principal, app_acls(kafka.app, partitions, arguments.ingest, companions))
    if arguments.json:
        print(json.dumps(plan.as_json(), indent=2))
    else:
        print(*plan.as_script(kafka.broker, arguments.command_config), sep="\n")


def _check(arguments: Namespace, kafka: Kafka, companions: tuple[str, ...]) -> None:
    """Name each fault in the topics, and each right that is missing. Run it with the app's credentials."""
    from ...streams.kafka.admin import connect, find_problems
    from ...streams.kafka.security import SEE_PLAN

    with connect(kafka, companions) as cluster:
        faults = list(find_problems(cluster, arguments.ingest, arguments.replicas))
    if faults:
        print(*faults, sep="\n")
        raise TercetError(f"the cluster is not ready for the app {kafka.app!r}. {SEE_PLAN}")
    log.info(f"The topics and rights of the app {kafka.app!r} are in order.")


def _create(arguments: Namespace, kafka: Kafka, companions: tuple[str, ...]) -> None:
    """Create the topics that are missing. It changes no topic that exists, and no ACL."""
    from ...streams.kafka.admin import connect

    with connect(kafka, companions) as cluster:
        before = cluster.describe()
        created = sorted(cluster.ensure_topics(arguments.replicas).keys() - before.keys())
    log.info(f"Created {', '.join(created)}." if created else "No topic was missing.")


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,2}", text):
        raise ArgumentTypeError("give a whole number from 1 to 999")
    return int(text)


def _relay(text: str) -> tuple[str, str | None]:
    if not (found := re.fullmatch(r"([\w.-]+)(?::([\w.-]+))?", text, re.ASCII)):
        raise ArgumentTypeError(f"{text!r} is not TOPIC or TOPIC:RELAY")
    return found[1], found[2]
