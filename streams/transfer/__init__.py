"""Kafka's side of `tercet export` and `tercet import`. The files are in `cli/services/transfer`.

An export begins in `snapshot`, which fixes one point in a running app. `history` and `unread` read the bars and the
ticks up to that point. An import begins in `target`, which has the order of its writes. `series_state` takes state out
of one app's partitions, and puts it into another's.
"""
