"""The Faust worker. Start at `agent.py` for the life of a batch, and at `process.py` for that of the process."""
