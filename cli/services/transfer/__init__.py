"""`tercet export` and `tercet import`. `files` has the format, and `streams/transfer` all that speaks to Kafka."""
