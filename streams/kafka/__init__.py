"""Tercet's Kafka clients. Every use of aiokafka's internals is in this package.

Two client libraries are used, because neither is enough:

- aiokafka, which Faust needs anyway, carries all records. It builds a record batch in compiled code, in 0.11 µs a
  record where kafka-python takes 5.6 µs (one core of an AMD EPYC).
- kafka-python makes the administrative calls in `admin` and `topic_creation`. aiokafka's Metadata request ends at
  version 5, so it reports neither topic ids nor the operations that a client is allowed.
"""

import logging

# Both libraries log each retry, and at debug level the password too. An error that persists is raised instead.
logging.getLogger("kafka").setLevel(logging.CRITICAL)
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
