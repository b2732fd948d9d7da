"""Writes ticks to Tercet. Each line of standard input is a series, a time and a value, with commas between.

echo north,2024-03-01T10:00:00Z,5120.5 | python examples/producer.py 127.0.0.1:9092 tercet
"""

import csv
import json
import sys

from kafka import KafkaProducer

broker, app = sys.argv[1:]
# Idempotent, or a retry could write a tick twice, and it would count twice.
producer = KafkaProducer(bootstrap_servers=broker, enable_idempotence=True, acks="all")
failures = []
for series, time, value in csv.reader(sys.stdin):
    tick = json.dumps({"time": time, "value": float(value)})
    # The key names the series, and keeps its ticks in order.
    producer.send(f"{app}.ticks", key=series.encode(), value=tick.encode()).add_errback(failures.append)
producer.flush()
producer.close()
if failures:
    sys.exit(f"{len(failures)} ticks were not written: {failures[0]}")
