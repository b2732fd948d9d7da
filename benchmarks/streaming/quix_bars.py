"""One-minute bars in Quix Streams, exactly once. Arguments: broker, consumer group, ticks topic, state directory."""

import sys
from datetime import datetime

from quixstreams import Application


def event_time_ms(tick: dict, *_: object) -> int:
    return round(1000 * datetime.fromisoformat(tick["time"]).timestamp())


def first_bar(tick: dict) -> list[float]:
    return [1] + 5 * [tick["value"]]


def with_tick(bar: list[float], tick: dict) -> list[float]:
    """One reducer, which is less work for Quix than six of its built-in aggregations."""
    count, total, first, high, low, _ = bar
    price = tick["value"]
    return [count + 1, total + price, first, max(high, price), min(low, price), price]


def main(broker: str, group: str, topic: str, state_dir: str) -> None:
    application = Application(
        broker_address=broker,
        consumer_group=group,
        state_dir=state_dir,
        processing_guarantee="exactly-once",
        commit_interval=1.0,
        auto_offset_reset="earliest",
        loglevel="ERROR",
    )
    frame = application.dataframe(application.topic(topic, timestamp_extractor=event_time_ms))
    closed = frame.tumbling_window(duration_ms=60_000).reduce(reducer=with_tick, initializer=first_bar).final()
    closed.to_topic(application.topic(f"{group}.bars"))
    application.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
