"""The Faust worker, which turns the ticks topic into bars and records, exactly once.

`process.py` starts and stops it, and `agent.py` is its main loop. Three classes do the work under the agent:

- `PartitionManager` restores, checkpoints and releases the partitions that the group assigns to this worker.
- `Partition` runs one partition's ticks through the engine. It talks to no broker.
- `SeriesCache` moves that partition's series between the engine's arrays and RocksDB.

`libraries.py` follows the libraries topic, for the libraries and the watches. `state_format.py` defines every key and
byte that is stored.
"""
