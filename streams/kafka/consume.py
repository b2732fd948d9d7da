"""Reading one of an app's topics from a command: committed records only, in the order of each partition."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

from aiokafka import TopicPartition

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.topics import Acl
from .admin import Cluster, connect, require_acls
from .batches import Messages
from .client import BROKER_TIMEOUT_S, ProgressCallback, event_loop
from .fetch import Fetcher, FetchResult

log = logging.getLogger(__name__)

_POLL_MS = 100
_QUIET_S = 5  # after so long without progress, it says why


class TopicReader:
    """Each reading goes on from where the last one stopped. It creates no topic: one that is missing is empty.

    `forget` is called when what was read before may no longer be in the topic. Reading then starts again.
    """

    def __init__(self, kafka: Kafka, kind: str, forget: Callable[[], object] = lambda: None) -> None:
        self.kafka = kafka
        self.topic = f"{kafka.app}.{kind}"
        self._kind = kind
        self._forget = forget
        self._origin: tuple[str, list[int]] | None = None
        """The topic's id, and where its partitions began."""
        self._offsets: dict[int, int] = {}

    def read(
        self,
        until: Callable[[], bool] = lambda: True,
        from_start: bool = True,
        only_partition: int | None = None,
        advance: ProgressCallback | None = None,
    ) -> Generator[tuple[int, Messages], None, None]:
        """Yields partitions' numbers with their messages, which count as read once the next are asked for.

        `until` is asked between fetches. Once it is true, what the topic then holds is read to its end.
        """
        with connect(self.kafka, [self._kind]) as cluster:
            count = self._survey(cluster)
            if not count:
                return
            require_acls(cluster, [Acl("Read", "topic", self.topic)])
            if not from_start:
                self._offsets.update(enumerate(cluster.end_offsets(self.topic, count)))
            numbers = [number for number in range(count) if only_partition in (None, number)]
            offsets = self._offsets
            before = sum(self._offsets.values())
            ends = None
            with _fetching(self.kafka, self.topic) as fetch:
                while True:
                    if ends is None and until():
                        ends = cluster.end_offsets(self.topic, count)
                    wanted = {n: offsets[n] for n in numbers if ends is None or offsets[n] < ends[n]}
                    if not wanted:
                        return
                    for number, run in fetch(wanted, ends is not None).items():
                        if run.out_of_range:
                            offsets[number] = cluster.start_offsets(self.topic, count)[number]
                            ends = ends and cluster.end_offsets(self.topic, count)  # it may be a new, shorter topic
                            log.warning(f"{self.topic}/{number} has lost records: going on from its first.")
                            continue
                        if run.messages.oversized:
                            log.warning(f"Skipping a batch of {self.topic}/{number} that is too large to inflate.")
                        elif len(run.messages.spans):
                            yield number, run.messages
                        offsets[number] = run.end
                    if advance and ends and sum(ends) > before:
                        advance(min(sum(offsets.values()), sum(ends)) - before, sum(ends) - before)

    def items(self, advance: ProgressCallback | None = None) -> Iterator[tuple[bytes, bytes]]:
        """The keys and values up to the present end."""
        for _, messages in self.read(advance=advance):
            yield from messages.items()

    def _survey(self, cluster: Cluster) -> int:
        """How many partitions the topic has."""
        facts = cluster.describe().get(self.topic)
        origin = (facts.id, cluster.start_offsets(self.topic, facts.partitions)) if facts else ("", [])
        if origin != self._origin:
            self._forget()
            self._origin = origin
            self._offsets = dict(enumerate(origin[1]))
        return len(self._offsets)


@contextmanager
def _fetching(kafka: Kafka, topic: str) -> Iterator[Callable[[dict[int, int], bool], dict[int, FetchResult]]]:
    """A reading that has an end gives up on a broker that is away. One that follows the topic waits for it."""
    stuck_s = failing_s = 0.0  # time that the caller takes between fetches does not count
    wait_ms = 0

    def fetch(offsets: dict[int, int], has_end: bool) -> dict[int, FetchResult]:
        nonlocal stuck_s, failing_s, wait_ms
        began = time.monotonic()
        has_said = stuck_s > _QUIET_S
        runs = loop.run(reader.fetch({TopicPartition(topic, n): at for n, at in offsets.items()}, wait_ms))
        took_s = time.monotonic() - began
        has_moved = any(run.end > run.start for run in runs.values())
        wait_ms = 0 if has_moved else _POLL_MS
        stuck_s = stuck_s + took_s if not has_moved and (has_end or reader.problem) else 0.0
        failing_s = failing_s + took_s if not has_moved and reader.problem else 0.0
        if has_end and failing_s > BROKER_TIMEOUT_S:
            raise TercetError(f"cannot read {topic}: {reader.problem}")
        if stuck_s > _QUIET_S and not has_said:
            log.warning(f"Waiting to read {topic}: {reader.problem or 'a writer has left a transaction open'}.")
        return {partition.partition: run for partition, run in runs.items()}

    async def make_reader() -> Fetcher:
        return Fetcher(kafka)

    with event_loop(kafka) as loop:
        reader = loop.run(make_reader())
        try:
            loop.run(reader.start())
            yield fetch
        finally:
            loop.run(reader.stop())
