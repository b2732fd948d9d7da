"""The same relay in Quix Streams, exactly once. Arguments: broker, consumer group, trades topic, ticks topic."""

import sys

from quixstreams import Application


def tick_of(message: dict) -> dict:
    trade = message["data"]
    return {"series": trade["s"], "time": trade["T"], "value": trade["p"]}


def main(broker: str, group: str, trades: str, ticks: str) -> None:
    application = Application(
        broker_address=broker,
        consumer_group=group,
        processing_guarantee="exactly-once",
        commit_interval=1.0,
        auto_offset_reset="earliest",
        loglevel="ERROR",
    )
    frame = application.dataframe(application.topic(trades))
    frame = frame.filter(lambda message: message["data"]["e"] == "trade")
    frame = frame.apply(tick_of)
    frame.to_topic(application.topic(ticks, key_serializer="str"), key=lambda tick: tick["series"])
    application.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
