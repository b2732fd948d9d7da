"""How commands report what they do."""

from typing import Literal

from .group import Group


class Logging(Group):
    log_format: Literal["text", "json"] = "text"
    """With `json`, each message on standard error is one JSON object."""
