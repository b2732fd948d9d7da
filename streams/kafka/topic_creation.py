"""Creates topics within what a cluster allows. Every call blocks."""

import logging
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from aiokafka.protocol.admin import ApiVersionRequest
from aiokafka.protocol.metadata import MetadataRequest
from kafka import KafkaAdminClient
from kafka.errors import (
    AuthorizationError,
    InvalidReplicationFactorError,
    TopicAlreadyExistsError,
    for_code,
)
from kafka.protocol.api_key import ApiKey

from ...schemas.settings import Kafka
from ...schemas.topics import MOST_REPLICAS, OPTIONAL, is_as_safe
from .security import SEE_PLAN, NotAllowed, ask_any_broker

log = logging.getLogger(__name__)

_DESCRIBE_CLUSTER_WITH_FENCED_BROKERS = 2


def suitable_replicas(admin: KafkaAdminClient, kafka: Kafka) -> int:
    """One for each broker, whether it is up or down, and at most MOST_REPLICAS.

    Metadata lists only the brokers that are up. Kafka 4 lists the others on request. In an older cluster they show as
    replicas of existing topics, and in the replication factors that the controller would accept.
    """
    # kafka-python's `api_versions` fails on a broker that is newer than it, and `describe_cluster` before Kafka 3.7.
    offered, metadata = ask_any_broker(kafka, [ApiVersionRequest(), MetadataRequest([])])
    newest = {key: version for key, _, version in offered.api_versions}
    if newest.get(ApiKey.DescribeCluster, 0) >= _DESCRIBE_CLUSTER_WITH_FENCED_BROKERS:
        return min(MOST_REPLICAS, len(admin.describe_cluster()["brokers"]))
    brokers = {broker[0] for broker in metadata.brokers}
    if len(brokers) < MOST_REPLICAS:
        for described in admin.describe_topics():
            for partition in described["partitions"]:
                brokers.update(partition["replica_nodes"])
    for replicas in range(MOST_REPLICAS, len(brokers), -1):
        if not _request(admin, f"{kafka.app}.trial", 1, replicas, {}, validate_only=True)["error_code"]:
            return replicas
    return min(MOST_REPLICAS, len(brokers))


def create_topic(admin: KafkaAdminClient, name: str, partitions: int, replicas: int, settings: dict[str, str]) -> None:
    """Leaves out the optional settings that the cluster refuses. Failing that, raises NotAllowed with the reason."""
    answer = _request(admin, name, partitions, replicas, settings)
    if not _is_refused(answer):
        return
    error = for_code(answer["error_code"])
    reason = _reason(answer)
    if issubclass(error, AuthorizationError):
        raise NotAllowed(f"the topic {name} does not exist, and Kafka does not let us create it. {SEE_PLAN}")
    if error is InvalidReplicationFactorError:
        raise NotAllowed(
            f"Kafka cannot keep {replicas} copies of {name} ({reason}): start any broker that is down, or run "
            "`tercet topics create` with other --replicas"
        )
    for left_out in _omissions(settings):
        fewer = {setting: value for setting, value in settings.items() if setting not in left_out}
        answer = _request(admin, name, partitions, replicas, fewer, validate_only=True)
        if _is_refused(answer):
            continue
        for setting, inherited in (answer.get("configs") or {}).items():
            if setting in left_out and not is_as_safe(setting, inherited["value"], settings[setting]):
                raise NotAllowed(
                    f"Kafka refuses to create {name} ({reason}), and its own {setting}={inherited['value']} could "
                    f"lose records. {SEE_PLAN}"
                )
        answer = _request(admin, name, partitions, replicas, fewer)
        if not _is_refused(answer):
            log.warning(f"{name} has the cluster's own {', '.join(left_out)}, as Kafka refused ours ({reason}).")
            return
    # The last request had nothing optional in it, so its refusal is the one that matters.
    raise NotAllowed(f"Kafka refuses to create {name} ({_reason(answer)}). {SEE_PLAN}")


def _omissions(settings: dict[str, str]) -> Iterator[tuple[str, ...]]:
    """Each choice of optional settings, the smallest first. Clusters word their refusals too variously to parse."""
    optional = [setting for setting in OPTIONAL if setting in settings]
    for count in range(1, len(optional) + 1):
        yield from combinations(optional, count)


def _request(
    admin: KafkaAdminClient,
    name: str,
    partitions: int,
    replicas: int,
    settings: dict[str, str],
    validate_only: bool = False,
) -> dict[str, Any]:
    """Kafka's answer about the topic. Raises only an error that may pass, such as a timeout."""
    wanted = {name: {"num_partitions": partitions, "replication_factor": replicas, "configs": settings}}
    (answer,) = admin.create_topics(wanted, validate_only=validate_only, raise_errors=False)["topics"]
    error = for_code(answer["error_code"])
    if error.retriable:
        raise error(answer["error_message"])
    return answer


def _reason(answer: dict[str, Any]) -> str:
    error = for_code(answer["error_code"])
    return f"{error.__name__}: {answer['error_message'] or error.description}".rstrip(".")


def _is_refused(answer: dict[str, Any]) -> bool:
    """A topic that exists is no refusal: another command got there first."""
    return answer["error_code"] not in (0, TopicAlreadyExistsError.errno)
