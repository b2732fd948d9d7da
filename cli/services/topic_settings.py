"""`tercet init --topic`: the relay's settings from a sample of the topic, and layers from the ticks that they give."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from ...readers.propose import Proposal, propose
from ...schemas.errors import TercetError, list_names
from ...schemas.settings import Columns, Encoding, Feed, Kafka, Options, Relay, Source
from ...schemas.settings.base import flag
from ...schemas.settings.uses import SETTINGS, setting_names
from ...streams.ingest.formats import Row
from ...streams.ingest.propose import RelayProposal, propose_relay

_TICKS_SHOWN = 3
_CONNECTION = (*setting_names(Kafka, Source), *(name for name in Encoding.model_fields if name.startswith("registry")))
_PATH_HELP = {
    "time": "The path to each tick's time. @timestamp is the record's own.",
    "value": "The path to the number to predict.",
    "series": "The paths that name each tick's series. @key is the message's key.",
    "name": "The name of the one series.",
    "issued": "The path to when the known values were issued.",
}
_OF_MESSAGES = (*_PATH_HELP, *setting_names("format", "schema", "message_type", Relay, Feed))


class TopicSettings(NamedTuple):
    """What `init` writes and says for a topic."""

    entries: list[tuple[str, Any, str | None]]
    """Each setting's name, value and comment."""
    proposal: Proposal | None
    """The layers and the horizon, if the sample has enough ticks to go by."""
    first_ticks: list[Row]
    notes: list[str]


def propose_topic_settings(topic: str, options: Options) -> TopicSettings:
    """Of `tercet.toml` and the variables, only the way to the cluster and the registry counts, and it is kept."""
    given = {name: value for name, value in options.given.items() if name in _CONNECTION or name in options.explicit}
    relay = propose_relay(Options(given), topic)
    settings = relay.settings | given
    has_login_in_url = "@" in settings.get("registry", "")
    if has_login_in_url:
        settings.pop("registry")
    notes = [relay.summary, *_notes_on(relay, settings, topic)]
    if has_login_in_url:
        notes.append("The registry's URL holds a login, so it is left out: set TERCET_REGISTRY.")
    entries = [
        (name, settings[name], _PATH_HELP.get(name) or SETTINGS[name].description)
        for name in (*_OF_MESSAGES, *_CONNECTION)
        if name in settings
    ]
    try:
        proposal = _propose_layers(relay.ticks)
    except TercetError as error:
        proposal = None
        notes.append(f"No layers are proposed, as {error}. Give `layers` before you mine.")
    return TopicSettings(entries, proposal, relay.ticks[:_TICKS_SHOWN], notes)


def _propose_layers(ticks: list[Row]) -> Proposal:
    frame = pl.DataFrame([tick for tick in ticks if "value" in tick], {"series": str, "time": str, "value": float})
    return propose([frame.sort("time")], Columns(series="series", value="value", merge_rows=True), Feed())


def _notes_on(relay: RelayProposal, settings: dict[str, Any], topic: str) -> Iterator[str]:
    series = sorted({tick["series"] for tick in relay.ticks})
    yield f"They are of {len(series):,} series: {list_names(series)}."
    words = ["tercet", "ingest", topic]
    for name in filter(settings.__contains__, (*_OF_MESSAGES, "registry")):
        for value in settings[name] if type(settings[name]) is list else [settings[name]]:
            words += [flag(name), str(value)]
    yield f"As flags: {shlex.join(words)}"
    if relay.guessed_value:
        others = list_names(relay.other_numbers)
        yield f"{settings['value']!r} is only a guess at the value. The other numbers are {others}."
