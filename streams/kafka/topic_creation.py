"""Creates topics within what a cluster allows: its number of brokers, and its policy on settings. Every call blocks."""

import logging
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from aiokafka.protocol.admin import ApiVersionRequest
from aiokafka.protocol.metadata import MetadataRequest
from kafka import KafkaAdminClient
from kafka.errors import AuthorizationError, InvalidReplicationFactorError, TopicAlreadyExistsError, for_code
from kafka.protocol.api_key import ApiKey

from ...schemas.settings import Kafka
from ...schemas.topics import MAX_REPLICAS, OPTIONAL, is_as_safe
from .security import SEE_PLAN, NotAllowed, ask_any_broker

log = logging.getLogger(__name__)

_DESCRIBE_CLUSTER_WITH_FENCED_BROKERS = 2  # the first version of that request to list brokers that are down


def default_replicas(admin: KafkaAdminClient, kafka: Kafka) -> int:
    """Returns the replication factor for new topics: the number of brokers, up or down, and at most MAX_REPLICAS.

    Metadata lists only the brokers that are up. Kafka 4 lists the others on request. In an older cluster they show as
    replicas of existing topics, and in the replication factors that the controller would accept.
    """
    # kafka-python's `api_versions` fails on a broker that is newer than it, and `describe_cluster` before Kafka 3.7.
    versions, metadata = ask_any_broker(kafka, [ApiVersionRequest(), MetadataRequest([])])
    newest_versions = {api: newest for api, _, newest in versions.api_versions}
    if newest_versions.get(ApiKey.DescribeCluster, 0) >= _DESCRIBE_CLUSTER_WITH_FENCED_BROKERS:
        return min(MAX_REPLICAS, len(admin.describe_cluster()["brokers"]))

    broker_ids = {broker_id for broker_id, *_ in metadata.brokers}
    if len(broker_ids) < MAX_REPLICAS:
        for topic in admin.describe_topics():
            for partition in topic["partitions"]:
                broker_ids.update(partition["replica_nodes"])
    for replicas in range(MAX_REPLICAS, len(broker_ids), -1):
        response = _request_creation(admin, f"{kafka.app}.trial", 1, replicas, {}, validate_only=True)
        if not response["error_code"]:
            return replicas
    return min(MAX_REPLICAS, len(broker_ids))


def create_topic(admin: KafkaAdminClient, name: str, partitions: int, replicas: int, settings: dict[str, str]) -> None:
    """Creates a topic, leaving out any optional settings that the cluster refuses.

    Raises NotAllowed, with the reason, if that is not enough, or if the cluster's own value could lose records.
    """
    response = _request_creation(admin, name, partitions, replicas, settings)
    if not _is_refused(response):
        return
    error = for_code(response["error_code"])
    reason = _describe_error(response)
    if issubclass(error, AuthorizationError):
        raise NotAllowed(f"the topic {name} does not exist, and Kafka does not let us create it. {SEE_PLAN}")
    if error is InvalidReplicationFactorError:
        raise NotAllowed(
            f"Kafka cannot keep {replicas} copies of {name} ({reason}): start any broker that is down, or run "
            "`tercet topics create` with other --replicas"
        )

    # Clusters word their refusals too variously to parse, so the setting at fault is found by trial.
    for omitted in _optional_subsets(settings):
        remaining = {setting: value for setting, value in settings.items() if setting not in omitted}
        response = _request_creation(admin, name, partitions, replicas, remaining, validate_only=True)
        if _is_refused(response):
            continue
        for setting, inherited in (response.get("configs") or {}).items():
            if setting in omitted and not is_as_safe(setting, inherited["value"], settings[setting]):
                raise NotAllowed(
                    f"Kafka refuses to create {name} ({reason}), and its own {setting}={inherited['value']} could "
                    f"lose records. {SEE_PLAN}"
                )
        response = _request_creation(admin, name, partitions, replicas, remaining)
        if not _is_refused(response):
            log.warning(f"{name} has the cluster's own {', '.join(omitted)}, as Kafka refused ours ({reason}).")
            return
    # The last request had nothing optional in it, so its error is the one that matters.
    raise NotAllowed(f"Kafka refuses to create {name} ({_describe_error(response)}). {SEE_PLAN}")


def _optional_subsets(settings: dict[str, str]) -> Iterator[tuple[str, ...]]:
    """Yields each non-empty subset of the optional settings, the smallest first."""
    optional = [setting for setting in OPTIONAL if setting in settings]
    for size in range(1, len(optional) + 1):
        yield from combinations(optional, size)


def _request_creation(
    admin: KafkaAdminClient,
    name: str,
    partitions: int,
    replicas: int,
    settings: dict[str, str],
    validate_only: bool = False,
) -> dict[str, Any]:
    """Returns Kafka's response about the topic. Raises only a retriable error, such as a timeout."""
    topics = {name: {"num_partitions": partitions, "replication_factor": replicas, "configs": settings}}
    (response,) = admin.create_topics(topics, validate_only=validate_only, raise_errors=False)["topics"]
    error = for_code(response["error_code"])
    if error.retriable:
        raise error(response["error_message"])
    return response


def _describe_error(response: dict[str, Any]) -> str:
    error = for_code(response["error_code"])
    return f"{error.__name__}: {response['error_message'] or error.description}".rstrip(".")


def _is_refused(response: dict[str, Any]) -> bool:
    """Whether creation failed. A topic that already exists is no failure: another command got there first."""
    return response["error_code"] not in (0, TopicAlreadyExistsError.errno)
