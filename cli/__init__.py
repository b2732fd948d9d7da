"""The `tercet` command: thin commands, and the services that join the miner to Kafka."""
