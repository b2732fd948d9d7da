"""Everything that speaks to Kafka.

Start at `worker`, which reads ticks through `kafka` and `decode`. `registry.py` has the libraries topic, with each
question's active libraries and the watches. `feed.py` and `ingest` write ticks, and `bars_topic.py` reads bars back.
"""
