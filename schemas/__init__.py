"""Everything that crosses a boundary: settings, ticks, records, topics and the library file.

Start at `tasks.py`, the table of tasks. `ticks.py` is what workers read. `records.py`, `anomalies.py` and `watches.py`
are what they write. `holidays.py` and `markets.py` have the calendars that settings can name.
"""
