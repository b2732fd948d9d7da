"""Slow, obvious twins of subsequence search and of watches. A series is (bars, channels), with NaN in a gap."""

import numpy as np


def warped(windows, query, radius):
    """The least sum of squares between the query and each window."""
    length = len(query)
    best = np.full((length + 1, length + 1, len(windows)), np.inf)
    best[0, 0] = 0
    for i in range(length):
        for j in range(max(i - radius, 0), min(i + radius + 1, length)):
            cost = ((windows[:, j] - query[i]) ** 2).sum(axis=1)
            best[i + 1, j + 1] = cost + np.minimum(np.minimum(best[i, j], best[i, j + 1]), best[i + 1, j])
    return best[length, length]


def window_distances(values, example, compare, radius, usual_moves):
    """The distance of the window at each bar. It is infinite for one that is flat, or has a gap."""
    windows = np.array([values[first : first + len(example)] for first in range(len(values) - len(example) + 1)])
    relative = windows - windows[:, :1]
    centred = relative - relative.mean(axis=1, keepdims=True)
    example_centred = example - example[0] - (example - example[0]).mean(axis=0)
    example_deviation = example_centred.std(axis=0)
    unit = np.where(example_deviation > 0, example_deviation, 1)
    is_usable = ~np.isnan(windows).any(axis=(1, 2))
    if compare == "shape":
        deviations = centred.std(axis=1)
        floors = 0.1 * np.minimum(usual_moves, np.where(example_deviation > 0, example_deviation, np.inf))
        is_flat = ~(deviations > floors)
        normalised = centred / np.where(is_flat, np.inf, deviations)[:, None]
        is_usable &= ~is_flat.all(axis=1)
    elif compare == "size":
        normalised = centred / unit
    else:
        normalised = (windows - example[0] - (example - example[0]).mean(axis=0)) / unit
    squared = warped(normalised, example_centred / unit, radius)
    return np.where(is_usable, np.sqrt(squared / example.size), np.inf)


def moves(values):
    """The size of each change from one bar to the next one that is there."""
    return np.abs(np.diff(values[~np.isnan(values).any(axis=1)], axis=0))


def nearest_stretches(series, example, compare, radius, top, left_out=None):
    """The series, first bar and distance of each match. `left_out` is the series and first bar of the example."""
    ranked = []
    for name, values in series.items():
        distances = window_distances(values, example, compare, radius, moves(values).mean(axis=0))
        ranked += [(distance, name, first) for first, distance in enumerate(distances) if distance < np.inf]
    taken = [(*left_out, 0)] if left_out else []
    for distance, name, first in sorted(ranked):
        if all(name != other or abs(first - other_first) >= len(example) for other, other_first, _ in taken):
            taken.append((name, first, distance))
    return taken[bool(left_out) :][:top]


def firings(values, example, compare, radius, within):
    """The first bar and the distance of each match of a watch."""
    lasts = range(len(example) - 1, len(values))
    usual_moves = np.array([moves(values[: last + 1]).mean(axis=0) for last in lasts])
    found = []
    for first, distance in enumerate(window_distances(values, example, compare, radius, usual_moves)):
        if distance <= within and (not found or first >= found[-1][0] + len(example)):
            found.append((first, distance))
    return found
