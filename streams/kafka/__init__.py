"""Secured clusters: credentials for our clients, and plain words for what a broker refuses."""

import logging

# Both log each retry, and at debug level the password too. What fails for good is raised.
logging.getLogger("kafka").setLevel(logging.CRITICAL)
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
