"""The grey forecaster and MIC, slowly and plainly."""

import math
from collections import Counter
from itertools import combinations, groupby, pairwise, permutations

import numpy as np


def curve(values, weights):
    """The fitted values from the second on, then the forecast."""
    sums = np.cumsum(values)
    roots = np.sqrt(weights)
    design = np.column_stack([-(sums[1:] + sums[:-1]) / 2, np.ones(len(values) - 1)])
    a, u = np.linalg.lstsq(design * roots[:, None], values[1:] * roots)[0]
    return (u - a * values[0]) * (np.expm1(a) / a if a else 1) * np.exp(-a * np.arange(1, len(values) + 1))


def clipped_forecast(window, order, weights):
    lift = np.ptp(window) - window.min() if window.min() < 0 else 0
    values = np.maximum(window + lift, 1e-6 * (window + lift).max())
    return np.clip(curve(values[list(order)], weights)[-1], values.min() / 2, values.max() * 2) - lift


def hits(forecasts, actual):
    errors = np.abs(np.array(forecasts) - actual)
    return errors < (errors.sum() - errors) / (len(errors) - 1)


def stream(model, scores, values, hours):
    """Keeps its pending forecasts. `hours` runs one bar further than `values`."""
    scores = scores.astype(float)
    window = []
    pending = None
    emitted = []
    for value, (hour, next_hour) in zip(values, pairwise(hours), strict=True):
        if math.isnan(value):
            window = []
            pending = None
        else:
            window.append(value)
        if pending:
            scores[hour] = 0.98 * scores[hour] + math.log(1.5) * hits(pending, value)
        if len(window) >= 12:
            pending = [
                clipped_forecast(np.array(window[-length:]), order[:length], weights[: length - 1].astype(float))
                for length, orders, weights in zip(range(4, 13), model.orders, model.weights, strict=True)
                for order in orders
            ]
        emitted.append(np.average(pending, weights=np.exp(scores[next_hour])) if pending else math.nan)
    return np.array(emitted), scores


def kept_orders(values):
    kept = {}
    for length in range(4, 13):
        if length <= 6:
            tried = list(permutations(range(length)))
        else:
            tried = [tuple(np.insert(np.add(order, 1), at, 0)) for order in kept[length - 1] for at in range(length)]
        counts = sum(
            hits([clipped_forecast(values[end - length : end], order, np.ones(length - 1)) for order in tried], actual)
            for end, actual in enumerate(values[12:], 12)
        )
        ranked = [order for _, order in sorted(zip(-counts, tried, strict=True)) if order != tuple(range(length))]
        kept[length] = [tuple(range(length)), *ranked[:9]]
    return kept


def _rows(values, wanted):
    row_of = {}
    row = 0
    held = 0
    target = len(values) / wanted
    for value, size in sorted(Counter(values).items()):
        if held and abs(held + size - target) >= abs(held - target):
            row = row + 1
            held = 0
            target = sum(other >= value for other in values) / (wanted - row)
        row_of[value] = row
        held += size
    return [row_of[value] for value in values]


def _entropy(labels):
    return -sum(count / len(labels) * math.log(count / len(labels)) for count in Counter(labels).values())


def mic(x, y):
    """Tries every set of cuts. Only for so few pairs that clumps are never regrouped."""
    best = 0
    cells = max(len(x) ** 0.6, 4)
    for across, up in ((x, y), (y, x)):
        for wanted in range(2, int(cells / 2) + 1):
            rows = _rows(up, wanted)
            edges = [value for value, _ in groupby(sorted(across))]
            for columns in range(2, int(cells / wanted) + 1) if max(rows) else ():
                for cuts in combinations(edges, min(columns - 1, len(edges))):
                    sides = [sum(value >= cut for cut in cuts) for value in across]
                    shared = _entropy(rows) + _entropy(sides) - _entropy(list(zip(rows, sides, strict=True)))
                    best = max(best, shared / math.log(min(columns, max(rows) + 1)))
    return best
