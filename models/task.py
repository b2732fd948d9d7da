"""The protocol of a task: a model that the engine runs at each close of a B bar.

`schemas/tasks.py` has the table of tasks.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, SupportsBytes, TypeVar

import msgspec
import numpy as np

from ..schemas.library.base import TaskModel
from ..schemas.settings import Layout
from .bars.windows import NO_LAGS, Lookbacks, WindowBatch
from .events import EventLog
from .history import History
from .known.log import KnownLog
from .parallel import Communicator

SeriesState = TypeVar("SeriesState", bound=SupportsBytes)
RecordKind = Literal["records", "outcomes"]

encode_json = msgspec.json.Encoder().encode
_decode_json = msgspec.json.Decoder().decode


class KeyedState:
    """One task's state for each series. The worker checkpoints the entries that have changed.

    An entry is any object that `bytes()` accepts. It is decoded on first use.

    >>> state = KeyedState()
    >>> state.open("sensor-1", bytearray).extend(b"seen")
    >>> state.changed, state.save("sensor-1")
    ({'sensor-1'}, b'seen')
    """

    def __init__(self) -> None:
        self.states: dict[str, Any] = {}
        self.changed: set[str] = set()
        """The series to save at the next checkpoint, which then clears it."""

    def open(
        self, series: str, decode: Callable[[bytes], SeriesState], is_valid: Callable[[SeriesState], bool] | None = None
    ) -> SeriesState:
        """Returns the series' entry, to be changed in place. For a new series, `decode` is given `b""`.

        State outlives libraries. An entry that `is_valid` finds unfit for the present model is started afresh.
        """
        state = self.states.get(series, b"")
        if isinstance(state, bytes):
            state = self.states[series] = decode(state)
        if is_valid and not is_valid(state):
            state = self.states[series] = decode(b"")
        self.changed.add(series)
        return state

    def save(self, series: str) -> bytes:
        return bytes(self.states[series])

    def load(self, series: str, saved: bytes) -> None:
        """Replaces the series' entry by what `save` returned, or with `b""` by a new one."""
        self.states[series] = saved

    def forget(self, series: str) -> None:
        """Frees the series' entry from memory. What was checkpointed stays."""
        self.states.pop(series, None)

    def __contains__(self, series: str) -> bool:
        return series in self.states


@dataclass(frozen=True)
class TaskInput:
    """A batch of B closes, one to a row. A series may have several rows, in order of time."""

    series: list[str]
    """The name of each row's series."""
    windows: WindowBatch
    """Their `lookbacks` are exactly as long as the task's `lookback`."""
    events: EventLog = field(default_factory=EventLog)
    app: str = "tercet"
    abstentions: bool = False
    """Whether the user wants a record for each close without a call, too."""
    known: KnownLog = field(default_factory=KnownLog)
    """The inputs that are known in advance, to be read through a `KnownLookup`."""

    @property
    def lookbacks(self) -> Lookbacks:
        return self.windows.lookbacks


class JsonRecords(NamedTuple):
    """Encoded records, and the series of each."""

    series: list[str]
    texts: list[bytes]


@dataclass
class TaskOutput:
    """What a task makes of one batch."""

    records: list[dict[str, Any]] = field(default_factory=list)
    """For the task's topic. Each is ready for JSON and has `series` and `time`. A series' are in order of time."""
    outcomes: list[dict[str, Any]] = field(default_factory=list)
    """For the outcomes topic: what followed earlier calls."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many closes got no result, by reason."""
    events: list[tuple[str, str, int]] = field(default_factory=list)
    """For decisions to use: the series, a name such as `regime:weekday`, and the close at which it became known."""
    measures: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Amounts for the counters of the task's row in the table."""
    measures_by_question: dict[str, Mapping[str, float]] = field(default_factory=dict)
    """The same for decisions, whose counters have the question as a label."""

    def as_json(self, kind: RecordKind) -> JsonRecords:
        """Returns the records or the outcomes, encoded."""
        records = getattr(self, kind)
        return JsonRecords([record["series"] for record in records], list(map(encode_json, records)))


class JsonOutput(TaskOutput):
    """The output of a task that writes JSON itself. A worker sends that as it is, so it is decoded only on demand."""

    def __init__(self, records: JsonRecords, outcomes: JsonRecords) -> None:
        super().__init__()
        del self.records, self.outcomes
        self._json = {"records": records, "outcomes": outcomes}

    @cached_property
    def records(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return self._decode("records")

    @cached_property
    def outcomes(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return self._decode("outcomes")

    def as_json(self, kind: RecordKind) -> JsonRecords:
        return super().as_json(kind) if kind in vars(self) else self._json[kind]  # decoded ones may have been changed

    def _decode(self, kind: RecordKind) -> list[dict[str, Any]]:
        with garbage_collection_paused():
            return list(map(_decode_json, self._json[kind].texts))


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Records are many small containers with no cycles. Searching them for some took a fifth of a replay's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Task(Protocol):
    """Turns B closes into records. It is built as `Task(model, layout)`.

    It holds nothing of any series, so that a new library can replace it between two batches.
    """

    lookback: int = 0
    """How many of the latest raw B bars it reads."""
    lags_us: np.ndarray = NO_LAGS
    """It finds the values of these lengths of time ago in `WindowBatch.lagged`."""

    def step(self, batch: TaskInput, state: Any) -> TaskOutput:
        """Processes the closes in order. `state` is the `KeyedState` that the table gives it.

        The output must not depend on how closes are cut into batches, nor on whether the state was saved and loaded.
        """

    def warm_up(self, batch: TaskInput) -> None:
        """Has numba compile every kernel that `step` can reach, so that no live batch waits for that.

        The batch is made up, and its series is unknown to the model. Raises ValueError if the model is damaged.
        """
        return


def adjacent_slices(lengths: Sequence[int]) -> list[slice]:
    """Returns where parts of these lengths, such as several tasks' lags, lie once they are joined."""
    stops = np.cumsum(lengths).tolist()
    return [slice(stop - length, stop) for stop, length in zip(stops, lengths, strict=True)]


class FitInput(NamedTuple):
    """What the miner gives to the `fit` of an optional task. Every rank calls it, and must get the same model."""

    history: History
    """Up to the end of the mined period."""
    holdout_from_us: int
    """Where the part of the history begins on which the decisions are validated."""
    layout: Layout
    settings: tuple[Any, ...]
    """One object for each settings group of the task's row."""
    seed: int
    comm: Communicator
    side_input: Any = None
    """What the `read` function of the task's row returned."""
    is_visible: Callable[[Sequence[str], np.ndarray, np.ndarray], np.ndarray] | None = None
    """Given names, and closes' series and times, it says which closes' events are needed. None means all."""


class FitOutput(NamedTuple):
    """A fitted model and, if its task finds events, a source of them that has not learnt from the holdout."""

    model: TaskModel
    event_model: TaskModel | None = None
    """A model that the miner runs over the whole history for its events."""
    events: Iterable[tuple[str, str, int]] = ()
    """Or the events themselves, as in `TaskOutput`, in order of time."""
