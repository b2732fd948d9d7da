"""Simulates an exchange: writes trades of twelve symbols to the topic `trades`, unkeyed and in its own shape.

python trades.py FIRST_DAY LAST_DAY      (days since 2026-01-01; the broker is TERCET_BROKER, or 127.0.0.1:9092)

Unlike real prices, these have momentum, so that there is something to find.
"""

import json
import os
import sys
from contextlib import suppress

import numpy as np
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import TopicAlreadyExistsError
from scipy.signal import lfilter

START_MS = 1_767_225_600_000
GAP_MS = 600_000
TRADES_A_DAY = 144
SYMBOLS = 12

first = (int(sys.argv[1]) - 1) * TRADES_A_DAY
stop = int(sys.argv[2]) * TRADES_A_DAY
shocks, noise = np.random.default_rng(0).standard_normal((stop, 2, SYMBOLS)).transpose(1, 0, 2)
prices = 3.0 ** np.arange(SYMBOLS) * np.exp((lfilter([0.2], [1, -0.97], shocks, axis=0) + noise).cumsum(axis=0) / 2000)

broker = os.environ.get("TERCET_BROKER", "127.0.0.1:9092")
with KafkaAdminClient(bootstrap_servers=broker) as admin, suppress(TopicAlreadyExistsError):
    admin.create_topics({"trades": {"num_partitions": 3, "replication_factor": 1}})
producer = KafkaProducer(bootstrap_servers=broker, linger_ms=50, max_in_flight_requests_per_connection=1)
for step in range(first, stop):
    for symbol, price in enumerate(prices[step]):
        trade = {"e": "trade", "s": f"COIN{symbol}", "p": f"{price:.6g}", "T": START_MS + step * GAP_MS + symbol}
        producer.send("trades", json.dumps(trade).encode())
producer.close()
