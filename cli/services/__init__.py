"""Work that needs both the miner and Kafka, neither of which may import the other."""
