"""Joining history_module, and the events that are found in them."""

import json
import tracemalloc

import numpy as np
import synthetic

from tercet.miner.dataset import Dataset
from tercet.miner.history import read_history
from tercet.miner.optional_tasks import visible_events
from tercet.models import history as history_module
from tercet.models.bars import Bars
from tercet.models.events import EventLog
from tercet.models.history import History
from tercet.schemas.settings import Columns, Extras, Layout, Question


def bars_of(series, starts, value):
    return Bars(np.array(series), np.array(starts), np.array(starts) + 1, np.full((len(starts), 6), value))


def test_a_files_bars_count_up_to_each_live_series_first_bar(monkeypatch):
    monkeypatch.setattr(history_module, "_BARS_PER_CHUNK", 2)
    from_file = History.of(["c", "b"], bars_of([0, 0, 1, 1, 1], [5, 0, 0, 1, 2], 1.0), [("b", "rain", 1)])
    live = History.of(["b", "a"], bars_of([0, 0, 1], [1, 3, 0], 2.0), [("a", "rain", 0)])
    for _ in range(2):  # both are used again in the next round
        whole = from_file.continued_by(live)
        names = [list(whole.series)[row] for row in whole.bars.series]
        found = list(zip(names, whole.bars.start_us, whole.bars.values[:, 0], strict=True))
        assert found == [("a", 0, 2), ("b", 0, 1), ("c", 0, 1), ("b", 1, 2), ("b", 3, 2), ("c", 5, 1)]
        assert whole.events == [("a", "rain", 0), ("b", "rain", 1)]


def test_bars_are_copied_only_to_join_two_histories(monkeypatch):
    monkeypatch.setattr(history_module, "_BARS_PER_CHUNK", 1000)
    numbers = np.arange(100_000)
    earlier = bars_of(numbers % 2, numbers, 1.0)
    later = bars_of(numbers % 2, numbers + len(numbers), 2.0)
    size = sum(column.nbytes for column in vars(earlier).values())
    tracemalloc.start()
    try:
        from_file = History.of(["b", "a"], earlier, [])
        live = History.of(["b", "a"], later, [])
        assert History.of([], Bars.none(0), []).continued_by(live).bars is later
        assert tracemalloc.get_traced_memory()[1] < size / 2
        from_file.continued_by(live)
        assert tracemalloc.get_traced_memory()[1] < 2 * size * 1.5
    finally:
        tracemalloc.stop()


def test_dropping_the_events_that_no_example_sees_changes_no_input():
    layout = Layout(layers=synthetic.LAYERS)
    rng = np.random.default_rng(0)
    history = read_history([synthetic.waves(3, 3000)], layout, Columns(), Extras())
    dataset = Dataset(history, layout, Question(), 16)
    names = list(history.series)
    examples = dataset.examples(dataset.usable_rows()[::47])
    closes = zip(dataset.closes.series.tolist(), dataset.closes.time_us.tolist(), strict=True)
    found = [(names[row], f"regime:{rng.integers(3)}", time_us) for row, time_us in closes]
    kept = list(visible_events(found, examples[:30], examples[30:]))
    assert len(kept) <= 3 * (len(examples) + len(names)) < len(found) / 10

    def seen(events):
        log = EventLog()
        log.add_found(events, {})
        return [log.since_us(name, examples.series.tolist(), examples.windows.time_us) for name in log.names]

    np.testing.assert_equal(seen(kept), seen(found))


def test_regimes_that_never_come_back_do_not_stay_in_the_state():
    log = EventLog()
    for time_us in (1, 2):
        log.add("a", "rain", time_us)
    for spell in range(1, 5):
        log.add_found([("a", f"regime:{spell}", 100 * spell + close) for close in range(50)], {"a": 100 * spell})
    assert [len(times) for times in json.loads(log.save("a")).values()] == [2, 1, 1, 1, 50]
    assert log.since_us("regime:1", ["a"], np.array([400])) == 400 - 148
