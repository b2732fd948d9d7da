"""What simpler methods would have called on the same occasions."""

from functools import reduce

import numpy as np

from ...models.bars.batches import CLOSE
from ...models.baselines import Arima, split_causally
from ...models.outcomes import classify
from ...schemas.settings import Question
from ..examples import Ledger

BASE_RATE, PERSISTENCE, F3, F4, F5 = "base rate", "persistence", "F3 ARIMA", "F4 layer B alone", "F5 wavelet ARIMA"


def forecast_calls(ledger: Ledger, rows: np.ndarray, mined_until_us: int, question: Question) -> dict[str, np.ndarray]:
    """The calls of the methods that forecast B's closes. Each series is fitted on its own, up to `mined_until_us`."""
    closes, horizon = ledger.closes, question.horizon
    place = np.full(len(closes), -1)
    place[rows] = np.arange(len(rows))
    furthest = {"below": np.minimum, "above": np.maximum}.get(question.outcome.kind, lambda _, later: later)
    reached = {name: np.empty(len(rows)) for name in (PERSISTENCE, F3, F5)}

    for own in np.split(ledger.by_series, np.flatnonzero(np.diff(closes.series[ledger.by_series])) + 1):
        origins = np.flatnonzero(place[own] >= 0)
        if not len(origins):
            continue
        values, out = closes.bar[own, CLOSE], place[own[origins]]
        known = np.searchsorted(closes.time_us[own], mined_until_us, side="right")
        last_move = values[origins] - values[np.maximum(origins - horizon, 0)]
        reached[PERSISTENCE][out] = values[origins] + (0 if question.outcome.is_crossing else last_move)
        for name, parts in ((F3, [values]), (F5, split_causally(values))):
            paths = [Arima.fit(part[:known], part is parts[-1]).forecasts(part, origins, horizon) for part in parts]
            reached[name][out] = reduce(furthest, map(sum, zip(*paths, strict=True)))
    return {name: classify(question, closes.bar[rows, CLOSE], ends) for name, ends in reached.items()}
