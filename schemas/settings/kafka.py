"""How to reach Kafka."""

from pydantic import Field

from .group import Group


class Kafka(Group):
    broker: str = "127.0.0.1:9092"
    """Bootstrap servers, as HOST:PORT[,...]."""
    app: str = Field("tercet", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The prefix of the topics, and the name of the consumer group."""
