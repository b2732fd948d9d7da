"""`tercet ingest` relays known values on a real broker."""

import json

from tercet.streams.tail import follow


def test_forecasts_on_several_partitions_are_each_relayed_once(harness):
    hours = [1705138200 + 3600 * number for number in range(300)]
    harness.write(json.dumps({"time": time, "temp": time % 7}).encode() for time in hours)
    for _ in range(2):
        harness.relay("--known", "temp")
    messages = [json.loads(record["tick"]) for record in follow(harness.kafka, "ticks", until=lambda: True)]
    relayed = sorted(messages, key=lambda message: message["time"])
    assert [message["known"] for message in relayed] == [{"temp": time % 7} for time in hours]
