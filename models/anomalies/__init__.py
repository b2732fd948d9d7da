"""Anomalies: windows unlike any that their series has shown. They are learnt online, with no library.

Start at `task.py`. `memory.py` has what a series keeps, `distances.py` measures how unusual each new bar is, and
`detector.py` decides when that is an anomaly, by the `thresholds.py` that the series has learnt.
"""
