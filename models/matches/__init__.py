"""Search by example: the stretches of any series that are like a given one.

`table.py` lays a history out to be searched, and `search.py` finds the nearest stretches in it, with
`dtw/subsequence.py`.

`task.py` is the live form: it tests each new bar against the app's watches, in the `groups.py` that share
bars, with the kernels of `live.py`. `events.py` makes their matches into events for decisions.
"""
