"""Reads what workers have stored in the topic `<app>.state`, for commands that run beside them. Every call blocks."""

from contextlib import closing

from ..schemas.settings import Feed, Kafka, Layout, Options
from ..schemas.settings.layout import Channel
from .kafka.consume import TopicReader
from .registry import read_registry, select_libraries
from .worker.state_format import HEADER_PREFIX, StateHeader


def collected_layout(kafka: Kafka) -> Layout | None:
    """Returns the layout that the app's bars are built under, or None if no worker has started yet."""
    header = read_header(kafka)
    return header.layout if header else None


def read_header(kafka: Kafka) -> StateHeader | None:
    """Returns the header of the app's state, or None if no worker has started yet."""
    reader = TopicReader(kafka, "state")
    with closing(reader.read(only_partition=0)) as fetches:
        for _, messages in fetches:
            for key, value in messages.items():
                if value and key.startswith(HEADER_PREFIX):
                    return StateHeader.read(key, value, reader.topic)
    return None


def app_layout(kafka: Kafka) -> Layout | None:
    """Returns the layout that a worker would use: that of the stored state, or else that of an active library."""
    if layout := collected_layout(kafka):
        return layout
    libraries = select_libraries(read_registry(kafka), collected=None).active.values()
    return next((library.layout for library in libraries), None)


def known_in_use(kafka: Kafka, options: Options, layout: Layout | None) -> tuple[Channel, ...]:
    """Returns the known inputs that the settings name, or else those of the app's layout and active libraries."""
    if "known" in options.given:
        return options.get(Feed).known
    layouts = [library.layout for library in select_libraries(read_registry(kafka), layout).active.values()]
    return tuple({channel.name: channel for each in (layout, *layouts) if each for channel in each.known}.values())
