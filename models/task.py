"""What the engine asks of a companion method, and what it keeps for one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from .bars.windows import Lookbacks


class State(Protocol):
    def __bytes__(self) -> bytes:
        """Data only, with a version: it goes into the state topic."""


Kept = TypeVar("Kept", bound=State)


class KeyedState:
    """What one method has learnt of each series. It outlives libraries, so a state must say which model it suits."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}
        self.changed: set[str] = set()
        """For whoever saves the states to clear."""

    def open(self, series: str, read: Callable[[bytes], Kept], suits: Callable[[Kept], bool] | None = None) -> Kept:
        """The state, to be changed in place. `read` gets the saved bytes, or none to start afresh."""
        state = self._states.get(series, b"")
        if isinstance(state, bytes):
            state = self._states[series] = read(state)
        if suits and not suits(state):
            state = self._states[series] = read(b"")
        self.changed.add(series)
        return state

    def save(self, series: str) -> bytes:
        return bytes(self._states[series])

    def load(self, series: str, saved: bytes) -> None:
        self._states[series] = saved

    def __contains__(self, series: str) -> bool:
        return series in self._states

    def forget(self, series: str) -> None:
        self._states.pop(series, None)


@dataclass
class TaskOutput:
    records: list[dict[str, Any]] = field(default_factory=list)
    """Ready for JSON, each with `series` and `time`, in order of time within a series."""
    silent: Counter[str] = field(default_factory=Counter)
    """How many closes got no record, by reason."""
    events: list[tuple[str, str, int]] = field(default_factory=list)
    """For themes: the series, a name such as `regime:weekday`, and the B close at which it became known."""
    measures: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Sums that the worker adds to its metrics."""


class Task(Protocol):
    """Built from a part of a library and its layout. It keeps nothing of any series, so it can be replaced."""

    trail: int
    """How many of the latest B bars it looks at."""

    def step(self, trails: Lookbacks, series: Sequence[str], memory: KeyedState) -> TaskOutput:
        """Takes B closes of many series, which `series` names. Several may be of one series, in order of time.

        The trails are exactly `trail` long. The result must not depend on how the closes are batched.
        """

    def warm_up(self, trails: Lookbacks) -> None:
        """Runs every kernel that `step` can reach, on full trails of made-up bars that `step` might pass over."""
