"""Joins the bars topic to the miner, which sees no Kafka."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from ..miner.history import History
from ..models.bars import Bars
from ..models.decisions.records import Record
from ..models.events import EVERY_SERIES
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Kafka, Layout
from ..schemas.times import parse_time
from ..streams.archive import Archive
from ..streams.choosing import check_fit
from ..streams.control import read_shelf
from ..streams.inspecting import collected_layout, read_archive
from ..streams.tail import follow


def topic_history(kafka: Kafka, layout: Layout, only: set[str] | None = None) -> History:
    """Raises TercetError if the topic's bars cannot make windows of this layout."""
    try:
        check_fit(layout, collected_layout(kafka))
    except TercetError as error:
        raise TercetError(f"the workers could not use such a library: {error}") from None
    return as_history(read_archive(kafka, layout, only))


def as_history(archive: Archive) -> History:
    return History.of(archive.names, archive.bars(), sorted(archive.events))


def decision_sources(kafka: Kafka, decision_id: str) -> tuple[Record, Library, History]:
    """A decision, the library that made it, and its series' history."""
    with closing(follow(kafka, "decisions", until=lambda: True)) as decisions:
        decision = next((record for record in decisions if record["id"] == decision_id), None)
    if not decision:
        raise TercetError(f"{kafka.app}.decisions holds no decision with the id {decision_id!r}")
    if not decision["library"]:
        raise TercetError("there is nothing to explain: no library was active")
    library, time_us = read_shelf(kafka).get(decision["library"]), parse_time(decision["time"], "UTC")
    history = topic_history(kafka, library.layout, {decision["series"], EVERY_SERIES}).until(time_us)
    closing_mark = Bars.marks(np.arange(len(history.series)), np.full(len(history.series), time_us), history.bars)
    return decision, library, replace(history, bars=Bars.join([history.bars, closing_mark]))
