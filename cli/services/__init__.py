"""The work of the commands that joins the miner to Kafka."""
