"""`tercet topics check`: finds each way in which a cluster differs from an app's plan. Every call blocks."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from ...schemas.errors import TercetError
from ...schemas.roles import AppShape, role_acls
from ...schemas.topics import TUNING, UNPARTITIONED, Acl, is_as_safe, settings_of
from .admin import Cluster, check_partition_count
from .security import TopicMetadata, is_known_writable, is_unauthorized, missing_acls

log = logging.getLogger(__name__)


def find_problems(cluster: Cluster, shape: AppShape, role: str | None, replicas: int | None) -> Iterator[str]:
    """Yields a line for each problem with the topics that the role uses, and for each ACL that this login lacks."""
    app_topics = cluster.topic_names.values()
    used = {acl.name for acl in role_acls(shape, role) if acl.resource == "topic"}
    all_metadata = cluster.metadata({*app_topics, *used})
    metadata = [topic for topic in all_metadata if topic["name"] in used]
    yield from sorted(
        f"the topic {topic['name']} does not exist"
        for topic in metadata
        if not (topic["partitions"] or is_unauthorized(topic))
        and topic["name"] != shape.changes_topic  # only the first delete or reset needs it
    )

    existing = {
        topic["name"]: topic["partitions"] for topic in metadata if topic["partitions"] and topic["name"] in app_topics
    }
    partition_counts = {name: len(partitions) for name, partitions in existing.items()}
    yield from _partition_problems(cluster, partition_counts)

    replicas = replicas or cluster.default_replicas()
    for name, partitions in sorted(existing.items()):
        fewest = min(len(partition["replica_nodes"]) for partition in partitions)
        if fewest < replicas:
            yield f"{name} has a replication factor of {fewest}, not {replicas}: raise it, or give --replicas {fewest}"
    yield from _setting_problems(cluster, existing, replicas)

    acls = role_acls(shape._replace(partitions=partition_counts.get(cluster.topics.ticks, shape.partitions)), role)
    for acl in missing_acls(cluster.kafka, metadata, acls):
        yield f"no right to {acl}"
    if role:
        _warn_of_spare_writes(all_metadata, acls, role)


def _warn_of_spare_writes(metadata: Iterable[TopicMetadata], acls: Sequence[Acl], role: str) -> None:
    writable = sorted(topic["name"] for topic in metadata if is_known_writable(topic))
    if spare := [name for name in writable if Acl("Write", "topic", name) not in acls]:
        log.warning(f"This login may write to {', '.join(spare)}, which the role {role} does not need.")


def _partition_problems(cluster: Cluster, counts: dict[str, int]) -> Iterator[str]:
    topics = cluster.topics
    unpartitioned = {name: 1 for kind, name in cluster.topic_names.items() if kind in UNPARTITIONED}
    for name, wanted in ({topics.ticks: cluster.kafka.partitions} | unpartitioned).items():
        if wanted and counts.get(name, wanted) != wanted:
            yield f"{name} has {counts[name]} partitions, not {wanted}"
    if topics.ticks in counts and topics.state in counts:
        try:
            check_partition_count(topics, counts[topics.ticks], counts[topics.state])
        except TercetError as error:
            yield str(error)


def _setting_problems(cluster: Cluster, existing: Iterable[str], replicas: int) -> Iterator[str]:
    """A value that was set on the topic itself is taken as deliberate and accepted, except for the cleanup policy."""
    planned = {name: settings_of(kind, replicas) for kind, name in cluster.topic_names.items() if name in existing}
    for name, settings in sorted(cluster.settings(planned).items()):
        for setting in sorted(planned[name].keys() & settings.keys()):
            value = settings[setting]["value"]
            wanted = planned[name][setting]
            is_set_on_topic = settings[setting]["config_source"] == "DYNAMIC_TOPIC_CONFIG"
            if value == wanted or (is_set_on_topic and setting != "cleanup.policy"):
                continue
            if setting in TUNING:  # only a warning, since some clusters allow no other value
                log.warning(f"{name} has {setting}={value}: restores are quicker with {wanted}.")
            elif not is_as_safe(setting, value, wanted):
                yield f"{name} has {setting}={value}: set it to {wanted}"
