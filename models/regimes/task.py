"""Labels each B close from the bars before it."""

from itertools import chain

from ...schemas.library.regimes import RegimeModel
from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Layout
from ...schemas.time import iso
from ..bars.tables import FIRST_CHANNEL
from ..task import KeyedState, Task, TaskInput, TaskOutput
from .classifier import Labeller
from .windows import RaggedWindows, WindowCutter


class RegimeTask(Task):
    """A `Companion` that needs no memory."""

    def __init__(self, model: RegimeModel, layout: Layout) -> None:
        self.lookback = model.lookback
        self._channels = ["value", *(channel.name for channel in layout.channels)]
        self._cutter = WindowCutter(layout, model.every, model.gaps)
        self._labeller = Labeller(model.classifier)

    def step(self, batch: TaskInput, memory: KeyedState) -> TaskOutput:
        trails = batch.lookbacks
        series = batch.series
        cut = self._cutter.cut(trails)
        said = TaskOutput(skipped=cut.silent)
        found = chain.from_iterable(self._labeller.records(RaggedWindows.stacked(cut.values), self._channels))
        for row, start_us, end_us, own in zip(*(column.tolist() for column in cut[:3]), found, strict=True):
            head = {"version": RECORD_VERSION, "series": series[row], "time": iso(end_us), "start": iso(start_us)}
            said.records.append(head | own)
            if not own["novel"]:
                said.events.append((series[row], f"regime:{own['label']}", end_us))
        return said

    def warm_up(self, batch: TaskInput) -> None:
        trails = batch.lookbacks
        self._cutter.cut(trails)
        list(self._labeller.records(RaggedWindows.stacked(trails.values[:, :, FIRST_CHANNEL:]), self._channels))
