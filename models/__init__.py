"""The mathematics and the engine. No Kafka, MPI or clock, and no files but compiled kernels.

Start at `engine.py`, which joins `bars` to the tasks. `task.py` is the protocol of those that a library holds:
`decisions`, `forecasts`, `regimes` and `scenes`. `standalone.py` is that of `anomalies` and `matches`, which need none.
The tasks share `dtw`, and the inputs that are `known` in advance.
"""
