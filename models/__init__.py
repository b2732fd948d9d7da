"""The mathematics and the engine. No Kafka, MPI, files or clock."""
