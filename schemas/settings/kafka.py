"""How to reach Kafka."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from .group import Group
from .security import Security


def _addresses(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        found = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?", address)
        if not found or not 0 < int(found[1] or 9092) < 1 << 16:
            raise ValueError("write each server as HOST:PORT, as in 127.0.0.1:9092")  # not echoed: it may hold a secret
    return ",".join(addresses)


class _Place(Group):
    broker: Annotated[str, AfterValidator(_addresses)] = "127.0.0.1:9092"
    """Bootstrap servers, as HOST:PORT[,...]."""
    app: str = Field("tercet", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The prefix of the topics, and the name of the consumer group."""
    partitions: int | None = Field(None, ge=1, le=1024)
    """How many partitions new topics get, and so how many workers can share the load. By default, 4."""


class Kafka(Security, _Place):  # this order puts --broker and --app first in the help
    """Where an app lives, and how to log in there."""
