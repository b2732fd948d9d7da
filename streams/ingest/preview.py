"""Reads some of a topic, and shows the ticks that a relay would make of it. It writes nothing to Kafka."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Options, Source
from ..kafka.batches import Messages
from ..kafka.consume import read_ranges
from .extract import TicksPartition
from .formats import Row
from .progress import RelayProgress
from .source import SourceTopic, Start
from .translate import MessageTranslator

log = logging.getLogger(__name__)

DRY_RUN_MESSAGES = 1000
_MAX_SAMPLE_BYTES = 32 << 20
_WIDENING = 8


@contextmanager
def open_source(options: Options, topic: str) -> Iterator[SourceTopic]:
    """Yields a topic of the cluster that a relay with these settings would read."""
    with closing(SourceTopic(options.get(Source).kafka(options.get(Kafka)), topic, None)) as source:
        source.check_readable()
        yield source


def read_sample(source: SourceTopic, count: int, start: Start) -> list[tuple[int, Messages]]:
    """Returns about so many messages from `start` on, or the latest if that is the end, with their partitions.

    Raises TercetError if there are none.
    """
    firsts = source.offsets_of(Start() if start.is_at_end else start)
    whole = [range(first, end) for first, end in zip(firsts, source.end_offsets(), strict=False)]
    share = max(count // max(sum(map(bool, whole)), 1), 1)
    while True:
        ranges = {number: each[-share:] if start.is_at_end else each[:share] for number, each in enumerate(whole)}
        sample = []
        size = 0
        with closing(read_ranges(source.kafka, source.topic, ranges)) as fetches:
            for number, messages in fetches:
                sample.append((number, messages))
                size += len(messages.data)
                if size > _MAX_SAMPLE_BYTES:
                    return sample
        if share >= max(map(len, whole)) or 4 * sum(len(messages.spans) for _, messages in sample) >= count:
            break
        share *= _WIDENING  # the offsets of compacted and aborted records hold nothing
    if not sample:
        raise TercetError(f"{source.topic} has no message{'' if start.from_us is None else f' from {start} on'}")
    return sample


def dry_run(options: Options, topic: str, start: Start, until_end: bool = False) -> Iterator[list[Row]]:
    """Yields the ticks of a sample or, if `until_end`, of all from `start` on. Raises TercetError if there are none."""
    translator = MessageTranslator.of(options)
    progress = RelayProgress(topic, translator, writes_rejects=False)
    count = 0
    with open_source(options, topic) as source:
        ends = source.end_offsets()
        is_ticks_topic = source.is_ticks_topic()
        if until_end and not start.is_at_end:
            ranges = dict(enumerate(map(range, source.offsets_of(start), ends)))
            fetches = read_ranges(source.kafka, topic, ranges)
        else:
            fetches = (each for each in read_sample(source, DRY_RUN_MESSAGES, start))
        with closing(fetches):
            for number, messages in fetches:
                origin = TicksPartition(number, len(ends)) if is_ticks_topic else None
                ticks, rejects = translator.translate(messages, origin)
                progress.record_fetch(number, len(ticks), rejects, unread=0)
                count += len(messages.spans)
                yield translator.describe(ticks)
    if not progress.ticks_found:
        progress.report_no_ticks(is_caught_up=True, is_last_chance=True)
        raise TercetError(f"no tick in {count:,} messages of {topic}")
    log.info(f"{progress.summary(f'{count:,} messages would give', progress.ticks_found)} Nothing was written.")
