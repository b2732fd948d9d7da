"""How a library is mined, and when it speaks."""

from .group import Group


class Mining(Group):
    seed: int = 0
