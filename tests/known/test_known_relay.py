"""The relay takes known values from other people's messages."""

import json

import pytest
from ingest.test_formats import as_messages

from tercet.schemas.settings import Columns, Feed, Options, Relay
from tercet.streams.ingest.extract import TickExtractor
from tercet.streams.ingest.translate import MessageTranslator

NOON = "2024-07-02T12:00:00Z"
MORNING = "2024-07-02T06:00:00Z"


def relayed(message, **settings):
    """The key and the content of each message that the relay would write, and then the reason of each reject."""
    options = Options({"known": "temp"} | settings)
    extractor = TickExtractor(options.get(Columns), options.get(Feed), options.get(Relay))
    ticks, rejects = MessageTranslator(extractor, options.get(Feed)).translate(as_messages([message], b""))
    return [*zip(ticks.keys, map(json.loads, ticks.texts), strict=True), *(reject.reason for reject in rejects)]


def test_a_forecast_of_several_hours_is_for_every_series():
    hours = [{"at": "2024-07-02T14:00", "t": 31.5}, {"at": "2024-07-02T15:00", "t": None}]
    settings = {"time": "hours.at", "channel_fields": "temp=hours.t", "issued": "run", "timezone": "Europe/Paris"}
    assert relayed({"run": "2024-07-02T08:00", "hours": hours}, **settings) == [
        (b"*", {"time": NOON, "known": {"temp": 31.5}, "issued": MORNING})
    ]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"value": 1, "temp": 2}, [{"known": {"temp": 2}}, {"value": 1, "temp": 2}]),
        ({"temp": 2}, [{"known": {"temp": 2}}]),
        ({"known": {"temp": None}}, [{"known": {"temp": None}}]),
        ({"value": 1}, [{"value": 1}]),
    ],
)
def test_a_row_gives_a_tick_only_if_it_has_the_target(message, expected):
    found = relayed({"time": NOON, "city": "a"} | message, series="city", channels="temp")
    assert found == [(b"a", {"time": NOON} | fields) for fields in expected]


def test_a_bad_known_value_is_rejected_without_its_tick():
    assert relayed({"time": NOON, "value": 1, "temp": "warm"}) == [
        (b"default", {"time": NOON, "value": 1}),
        "bad_value",
    ]
