"""All that a series' trail cannot tell: which of its segments already belong to scenes."""

import json
from typing import Self

import numpy as np

from ...schemas.errors import TercetError

_VERSION = 1


class Taken:
    """Stretches of time by channel name, which mean the same to any library."""

    def __init__(self, stretches: list[tuple[str, int, int]]) -> None:
        self._stretches = stretches

    @classmethod
    def read(cls, saved: bytes) -> Self:
        try:
            version, stretches = json.loads(saved) if saved else (_VERSION, [])
            if version != _VERSION:
                raise TercetError(
                    f"the state of scenes has format {version}, and this Tercet reads {_VERSION}: upgrade"
                )
            return cls([(str(channel), int(first_us), int(last_us)) for channel, first_us, last_us in stretches])
        except (ValueError, TypeError):
            raise TercetError("the state of scenes is damaged") from None

    def __bytes__(self) -> bytes:
        return json.dumps([_VERSION, self._stretches], separators=(",", ":")).encode()

    def add(self, channel: str, first_us: int, last_us: int) -> None:
        self._stretches.append((channel, first_us, last_us))

    def forget_before(self, time_us: int) -> None:
        self._stretches = [stretch for stretch in self._stretches if stretch[2] >= time_us]

    def holds(self, channels: list[str], peaks_us: list[int]) -> np.ndarray:
        """Whether each of these peaks lies in a stretch of its channel."""
        return np.array(
            [
                any(first <= peak <= last and own == channel for own, first, last in self._stretches)
                for channel, peak in zip(channels, peaks_us, strict=True)
            ],
            bool,
        )
