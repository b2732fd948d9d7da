"""An example task, which writes a record whenever a series closes at a new high.

To add it to Tercet, copy this folder into `models/`, and put its row into `TASKS` in `schemas/tasks.py`, before
that of decisions. docs/architecture.md shows the row.
"""
