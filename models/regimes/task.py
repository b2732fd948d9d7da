"""The regime task: labels each B close from the bars before it."""

from itertools import chain

from ...schemas.library.regimes import RegimeModel
from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Layout
from ...schemas.settings.tasks import channel_names
from ..bars.tables import FIRST_CHANNEL
from ..task import KeyedState, Task, TaskInput, TaskOutput
from ..times import format_time
from .classifier import Labeller
from .windows import RaggedWindows, WindowCutter


class RegimeTask(Task):
    """Writes a record for each close that ends a usable window, and an event unless that is novel. It has no state."""

    def __init__(self, model: RegimeModel, layout: Layout) -> None:
        self.lookback = model.lookback
        self._channel_names = channel_names(layout)
        self._cutter = WindowCutter(layout, model.every, model.gaps)
        self._labeller = Labeller(model.classifier)

    def step(self, batch: TaskInput, state: KeyedState) -> TaskOutput:
        windows = self._cutter.cut(batch.lookbacks)
        results = chain.from_iterable(
            self._labeller.records(RaggedWindows.stacked(windows.values), self._channel_names)
        )
        output = TaskOutput(skipped=windows.skipped)
        for row, start_us, end_us, result in zip(
            windows.rows.tolist(), windows.starts_us.tolist(), windows.ends_us.tolist(), results, strict=True
        ):
            series = batch.series[row]
            times = {"time": format_time(end_us), "start": format_time(start_us)}
            output.records.append({"version": RECORD_VERSION, "series": series, **times, **result})
            if not result["novel"]:
                output.events.append((series, f"regime:{result['label']}", end_us))
        return output

    def warm_up(self, batch: TaskInput) -> None:
        # The cutter may skip every made-up close, so the labeller is given them all.
        self._cutter.cut(batch.lookbacks)
        windows = RaggedWindows.stacked(batch.lookbacks.values[:, :, FIRST_CHANNEL:])
        list(self._labeller.records(windows, self._channel_names))
