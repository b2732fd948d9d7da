"""An app's watches, which are records of its libraries topic, and the bars that they are tried on."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from ...miner.searching import SearchSource
from ...miner.watching import explain_record
from ...models.history import History
from ...models.matches.task import check_watch, read_watches
from ...reports.matches import MatchExplanation
from ...schemas.control import WATCH_PREFIX
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Layout, Options
from ...schemas.watches import Watch
from ...streams.bars_topic import BarsTopicReader, read_stored
from ...streams.registry import LibraryRegistry, read_registry, select_libraries
from ...streams.state_topic import app_layout, collected_layout
from ..console import progress_if_slow
from .history import read_topic_history

log = logging.getLogger(__name__)


def read_app_bars(kafka: Kafka, series: Collection[str] | None = None) -> tuple[History, Layout]:
    """Returns the history in the bars topic, of all series or of these, and the layout of its bars."""
    layout = _layout_of_bars(kafka)
    return read_topic_history(BarsTopicReader(kafka, layout, None if series is None else set(series))), layout


def read_search_source(kafka: Kafka, method: Mapping[str, Any], options: Options) -> SearchSource:
    """Reads the bars topic a partition at a time, and keeps only what a search compares."""
    layout = _layout_of_bars(kafka)
    with progress_if_slow(f"reading {kafka.app}.bars") as advance:
        parts = ((archive.names, archive.bars()) for archive in read_stored(kafka, layout, advance=advance))
        return SearchSource.of_parts(parts, layout, method, options)


def _layout_of_bars(kafka: Kafka) -> Layout:
    layout = collected_layout(kafka)
    if layout is None:
        raise TercetError(f"name a FILE, or an --app whose workers have built bars: {kafka.app!r} has none")
    return layout


def _stored(registry: LibraryRegistry) -> dict[bytes, bytes]:
    records = registry.records.items()
    return {key.removeprefix(WATCH_PREFIX): value for key, value in records if key.startswith(WATCH_PREFIX)}


def watches_of(registry: LibraryRegistry, layout: Layout | None) -> tuple[dict[str, Watch], dict[str, str]]:
    """Returns, by name, the watches that the workers run, and why they cannot run the others."""
    watches, refused = read_watches(_stored(registry), layout)
    return {watch.name: watch for watch in watches}, refused


def app_watches(kafka: Kafka) -> dict[str, Watch]:
    """Returns the watches that the workers run, by name, and warns of any that they cannot."""
    watches, refused = watches_of(read_registry(kafka), app_layout(kafka))
    for name, reason in refused.items():
        log.warning(f"Workers do not run the watch {name!r}: {reason}")
    return watches


def add_watch(kafka: Kafka, watch: Watch, replace: bool) -> None:
    """Sends a watch to the workers. Raises TercetError if they could not run it, or if its name is taken."""
    registry = read_registry(kafka)
    layout = app_layout(kafka)
    watches, _ = watches_of(registry, layout)
    present = watches.pop(watch.name, None)
    if present and not present.matches_like(watch):
        if not replace:
            raise TercetError(f"there is another watch called {watch.name}. To replace it, give --replace")
        _refuse_if_used(registry, watch.name)
    check_watch(watch, list(watches.values()), layout)
    registry.write([watch.control_record()])


def remove_watch(kafka: Kafka, name: str) -> None:
    """Deletes a watch. Raises TercetError if there is none of that name, or if a library needs it."""
    registry = read_registry(kafka)
    if name.encode() not in _stored(registry):
        raise TercetError(f"there is no watch {name!r}: see `tercet watch list`")
    _refuse_if_used(registry, name)
    registry.write([(WATCH_PREFIX + name.encode(), None)])


def _refuse_if_used(registry: LibraryRegistry, name: str) -> None:
    """Without the watch's events, a library that was mined with them would state the wrong confidence."""
    for library in select_libraries(registry, collected=None).active.values():
        if any(watch.name == name for watch in library.watches):
            raise TercetError(f"the active library {library.id} decides with the watch {name}. Publish one without it")


def explain_match_from_topics(kafka: Kafka, record: dict[str, Any]) -> MatchExplanation:
    """Explains a worker's match, from its watch and its series' bars."""
    if not (watch := app_watches(kafka).get(record["watch"])):
        raise TercetError(f"the watch {record['watch']} has been removed since")
    return explain_record(record, watch, *read_app_bars(kafka, [record["series"]]))
