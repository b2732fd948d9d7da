"""Prints Tercet's calls as they are made, until Ctrl-C.

python examples/consumer.py 127.0.0.1:9092 tercet
"""

import json
import sys
from contextlib import closing, suppress

from kafka import KafkaConsumer

broker, app = sys.argv[1:]
consumer = KafkaConsumer(
    f"{app}.decisions",
    bootstrap_servers=broker,
    group_id=f"{app}-example",
    auto_offset_reset="earliest",
    isolation_level="read_committed",  # the default would show decisions that a crashed worker never committed
)
with closing(consumer), suppress(KeyboardInterrupt):
    for message in consumer:
        # After a crash of this program some come again. Their `id` tells which.
        decision = json.loads(message.value)
        if decision["kind"] != "abstain":
            print("{series} {time}: {outcome} by {target_time} ({confidence:.0%})".format(**decision), flush=True)
