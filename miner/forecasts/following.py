"""Steps a fitted model along lines of bars, with the series shared among the ranks."""

from collections.abc import Iterator

import msgspec
import numpy as np

from ...models.companions import Memory
from ...models.decisions.records import Record
from ...models.forecasts import ForecastCompanion
from ...models.windows.lines import Line
from ..progress import Progress
from ..team import Team

_SERIES_A_ROUND, _CLOSES_A_ROUND = 16, 4096
_MANY_CLOSES = 50_000


def follow_lines(
    companion: ForecastCompanion, lines: dict[str, Line], closes: dict[str, np.ndarray], team: Team
) -> Iterator[list[Record]]:
    """A stretch of one series at a time. A series keeps its place in each round, and so the rank with its state."""
    names, total, done = list(closes), sum(map(len, closes.values())), 0
    shown, team.progress = team.progress, Progress(False)  # or it would count each round afresh
    if total > _MANY_CLOSES:
        shown.stage(f"forecasting {total:,} bars")
    for first in range(0, len(names), _SERIES_A_ROUND):
        group, memory = names[first : first + _SERIES_A_ROUND], Memory()
        for start in range(0, max(len(closes[name]) for name in group), _CLOSES_A_ROUND):
            stretches = [(name, closes[name][start : start + _CLOSES_A_ROUND]) for name in group]
            yield from _round(companion, lines, stretches, memory, team)
            done += sum(len(places) for _, places in stretches)
            if total > _MANY_CLOSES:
                shown.advance(done, total)
    team.progress = shown


def _round(
    companion: ForecastCompanion,
    lines: dict[str, Line],
    stretches: list[tuple[str, np.ndarray]],
    memory: Memory,
    team: Team,
) -> Iterator[list[Record]]:
    def task(row: int) -> np.ndarray:
        name, places = stretches[row]
        records = companion.follow(lines[name], places, [name] * len(places), memory).records
        return np.frombuffer(msgspec.msgpack.encode(records), np.uint8)

    written = team.spread(task, len(stretches))
    return (msgspec.msgpack.decode(each.data) for each in written if team.rank == 0)
