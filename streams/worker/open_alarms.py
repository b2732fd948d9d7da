"""Which alarms of a partition's series are open, for the gauges."""

from collections.abc import Iterable, Iterator

from ...models.decisions.monitor import MonitorState, decode_monitor_state
from ...models.engine_state import EngineState
from ...schemas.tasks import DECISIONS
from ...schemas.time import MINUTE_US
from . import state_format
from .store import StateStore


def has_lapsed(silent_us: int, horizon_us: int, step_us: int) -> bool:
    """Whether a series has been silent for too long for its alarm to count as open."""
    return silent_us > horizon_us + step_us + MINUTE_US


class OpenAlarms:
    """An index of the alarms in one partition's committed state. It outlasts the eviction of a series from memory.

    An alarm ends at the first B close without a warning. A series that falls silent has no such close, so its alarm
    lapses once it has had no tick for a horizon, a B bar and a minute, by the worker's clock.
    """

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._silences_us: dict[str, dict[str, int]] = {}
        """By series and then by question, how long the series may be silent before its alarm lapses."""
        self._arrivals_us: dict[str, int] = {}
        # What a heartbeat's close published is newer than the final state.
        for prefix in (state_format.TASK_PREFIXES[DECISIONS], state_format.EARLY_CLOSE_PREFIX):
            for key, saved in store.scan(prefix):
                self._put(key.decode(), decode_monitor_state(saved))

    def update(self, state: EngineState) -> None:
        """Takes in the series that have changed. The store must have the changes, and they must still be marked."""
        final = state.outcome_tracker
        for series in final.changed | state.early_closes.changed:
            self._put(series, state.early_closes.states.get(series) or final.states.get(series))

    def forget(self, series: Iterable[str]) -> None:
        """Ends the alarms of series that have been deleted or reset."""
        for name in series:
            self._put(name, None)

    def current(self, now_us: int, step_us: int) -> Iterator[tuple[str, str]]:
        """Yields the question and the series of each alarm that has not lapsed."""
        for series, by_question in self._silences_us.items():
            for question, horizon_us in by_question.items():
                if not has_lapsed(now_us - self._arrivals_us[series], horizon_us, step_us):
                    yield question, series

    def _put(self, series: str, state: MonitorState | None) -> None:
        by_question = state.by_question() if state else {}
        horizons_us = {name: each.alarm.until_us - each.time_us for name, each in by_question.items() if each.alarm}
        saved = self._store.get(state_format.OPEN_PREFIX + series.encode()) if horizons_us else None
        if saved:
            self._silences_us[series] = horizons_us
            _, self._arrivals_us[series] = state_format.decode_open_times(saved)
        elif self._silences_us.pop(series, None):
            del self._arrivals_us[series]
