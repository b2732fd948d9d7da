"""What decisions, forecasts, regimes and scenes have learnt of each series, and how it follows changes to bars."""

from collections.abc import Collection

import msgspec

from ..schemas.settings.companions import COMPANION_KINDS
from .decisions.monitor import MonitorState, OutcomeTracker
from .events import EVERY_SERIES, EventLog
from .task import KeyedState

_VOID_STEP = ""
"""A call of another step than the library's is void at the next close."""
_STANDING = "standing"

Snapshot = dict[str, bytes]
"""One series' saved state, by task."""


class EarlyCloses(OutcomeTracker):
    """For each series whose B bar a heartbeat has closed early: its calls and its record, as they were published."""

    def save(self, series: str) -> bytes:
        """Empty once the bar is final."""
        return super().save(series) if series in self.states else b""

    def add(self, series: str, published: MonitorState) -> None:
        self.states[series] = published
        self.changed.add(series)

    def pop(self, series: str) -> MonitorState:
        self.changed.add(series)
        return self.states.pop(series)


class Snapshots(KeyedState):
    """Each series' state from just before the jumps of its clock that may yet be undone, by the time of each."""

    def get(self, series: str) -> dict[int, Snapshot]:
        saved = self.save(series) if series in self else b""
        return msgspec.msgpack.decode(saved, type=dict[int, Snapshot]) if saved else {}

    def put(self, series: str, by_time: dict[int, Snapshot]) -> None:
        self.load(series, msgspec.msgpack.encode(by_time) if by_time else b"")
        self.changed.add(series)


class EngineState:
    """The state of all tasks, by series' name.

    It learns only from final bars. An early close is decided on a copy. When that bar is final, the tasks run on it
    again and publish nothing, so that all later records are those that the whole bar gives.
    """

    def __init__(self) -> None:
        self.events = EventLog()
        self.outcome_tracker = OutcomeTracker()
        self.memories = {kind: KeyedState() for kind in COMPANION_KINDS}
        self.early_closes = EarlyCloses()
        self.snapshots = Snapshots()

    def copy_of(self, series: Collection[str]) -> "EngineState":
        """One that has just these series, and shares nothing with this one."""
        copy = EngineState()
        for name in (*series, EVERY_SERIES):
            copy.events.load(name, self.events.save(name))
        for name in series:
            copy._restore(name, self._snapshot(name))
        return copy

    def is_decided(self, series: str, time_us: int) -> bool:
        """Whether this was the series' latest final close. Only a rewind brings it again."""
        standing = self.outcome_tracker.states.get(series)
        return standing is not None and standing.time_us == time_us and standing.age > 0

    def is_closed_early(self, series: str, time_us: int) -> bool:
        """An early close at another time will never be final, as the layers have changed. It then stands as it is."""
        published = self.early_closes.states.get(series)
        if published and published.time_us != time_us:
            self._adopt_early_close(series)
        return published is not None and published.time_us == time_us

    def finish_early_close(self, series: str) -> None:
        """After the tasks have run on the final bar.

        The call that was published gets the outcome record and the score. The final one goes into the drift test.
        """
        final = self.outcome_tracker.states[series]
        published = self.early_closes.pop(series)
        final.scores = published.scores
        final.reason = published.reason
        made = [call for call in final.calls if call.time_us == final.time_us]
        sent = [call for call in published.calls if call.time_us == final.time_us or call.step == _VOID_STEP]
        if made != sent:
            for call in made:
                call.id = ""
            final.calls += [msgspec.structs.replace(call, feeds_drift=False) for call in sent if call.id]

    def note_jump(self, series: str, from_us: int, remembered_us: Collection[int]) -> None:
        """Takes a snapshot, and drops those of the jumps that the series' clock no longer remembers."""
        by_time = self.snapshots.get(series) | {from_us: self._snapshot(series)}
        self.snapshots.put(series, {time_us: each for time_us, each in by_time.items() if time_us in remembered_us})

    def rewind(self, series: str, start_us: int, end_us: int) -> None:
        """Goes back to within the B bar of these bounds. Calls that have seen a later bar will be void."""
        by_time = self.snapshots.get(series)
        snapshot = next((each for time_us, each in by_time.items() if start_us <= time_us < end_us), None)
        self.snapshots.put(series, {})
        if (early := self.early_closes.states.get(series)) and early.time_us > end_us:
            self._adopt_early_close(series)
        published = self.outcome_tracker.states.get(series)
        if not published or published.time_us < end_us:
            return
        if published.time_us > end_us:
            published.time_us = end_us
            for call in published.calls:
                call.step = _VOID_STEP
            self.outcome_tracker.changed.add(series)
        if snapshot is not None:  # the jump closed that bar early, as a heartbeat would have
            self._restore(series, snapshot)
            still_open = {call.id for call in published.calls if call.step != _VOID_STEP}
            for call in self.outcome_tracker.states[series].calls:
                call.id = call.id if call.id in still_open else ""
            self.early_closes.add(series, published)

    def _adopt_early_close(self, series: str) -> None:
        self.outcome_tracker.states[series] = self.early_closes.pop(series)
        self.outcome_tracker.changed.add(series)

    def _snapshot(self, series: str) -> Snapshot:
        parts = {kind: memory.save(series) for kind, memory in self.memories.items() if series in memory}
        return parts | ({_STANDING: self.outcome_tracker.save(series)} if series in self.outcome_tracker.states else {})

    def _restore(self, series: str, snapshot: Snapshot) -> None:
        self.outcome_tracker.states[series] = MonitorState()
        if _STANDING in snapshot:
            self.outcome_tracker.load(series, snapshot[_STANDING])
        self.outcome_tracker.changed.add(series)
        for kind, memory in self.memories.items():
            if kind in snapshot or series in memory:
                memory.load(series, snapshot.get(kind, b""))
                memory.changed.add(series)
