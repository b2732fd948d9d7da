"""The method done slowly, on one row a bar with NaN for what is missing. It shares no code with the product."""

import numpy as np


def smooth(values, width):
    means = []
    for bar in range(len(values)):
        run = [values[bar]]
        while len(run) < width and bar >= len(run) and not np.isnan(values[bar - len(run)]):
            run.append(values[bar - len(run)])
        means.append(sum(run + run[-1:] * (width - len(run))) / width)
    return np.array(means)


def heights(values, width, trough):
    means = smooth(values, width)
    median = np.nanmedian(means)
    return (means - median) / (1.4826 * np.nanmedian(abs(means - median))) * (-1 if trough else 1)


def less_drift(values, bars):
    recent = [values[max(bar + 1 - bars, 0) : bar + 1] for bar in range(len(values))]
    return np.array([own[-1] if np.isnan(own[-1]) else own[-1] - np.nanmedian(own) for own in recent])


def segments(s, reach, threshold, gaps=0, windows=False):
    found = []
    for peak in np.flatnonzero(s > threshold):
        before = [bar for bar in range(peak - 1, peak - reach - 1, -1) if bar >= 0 and not np.isnan(s[bar])]
        after = [bar for bar in range(peak + 1, peak + reach + 1) if bar < len(s) and not np.isnan(s[bar])]
        beyond = (reach - peak, peak + reach + 1 - len(s))  # the ends of the series, which count once a foot is seen
        spared = sum(
            max(bars, 0) for bars, side in zip(beyond, (before, after), strict=True) if any(s[side] <= 0.1 * s[peak])
        )
        if len(before) + len(after) + spared * (not windows) < 2 * reach - gaps:
            continue
        if windows and s[before[0]] < s[peak] > s[after[0]]:
            found.append((before[-1], peak, after[-1]))
        if not windows and max(s[before]) < s[peak] >= max(s[after]):
            start, end = (next((bar for bar in side if s[bar] <= 0.1 * s[peak]), side[-1]) for side in (before, after))
            found.append((start, peak, end))
    return found


def cut(s, segment):
    part = s[segment[0] : segment[2] + 1]
    return part[~np.isnan(part)]


def dtw_corr(x, y):
    x, y = ((v - v.mean()) / v.std() if np.ptp(v) else 0 * v for v in (x, y))
    stretched = [np.interp(np.linspace(0, 1, max(len(x), len(y))), np.linspace(0, 1, len(v)), v) for v in (x, y)]
    rho = np.corrcoef(stretched)[0, 1] if x.any() and y.any() else 0
    y = y if rho >= 0 else 2 * y.mean() - y
    costs = {(-1, -1): 0}
    for i, a in enumerate(x.tolist()):
        for j, b in enumerate(y.tolist()):
            costs[i, j] = (a - b) ** 2 + min(
                costs.get(cell, np.inf) for cell in ((i - 1, j), (i, j - 1), (i - 1, j - 1))
            )
    return costs[len(x) - 1, len(y) - 1] ** 0.5 / (1 + abs(rho))


def chains(channels, found, reach):
    free = [list(own) for own in found]
    complete = []
    for driver in found[0]:
        chain = [driver]
        for channel in range(1, len(channels)):
            near = [segment for segment in free[channel] if abs(segment[1] - chain[-1][1]) <= 2 * reach]
            if not near:
                break
            held = cut(channels[channel - 1], chain[-1])
            distances = [dtw_corr(held, cut(channels[channel], segment)) for segment in near]
            chain.append(near[np.argmin(distances)])
        else:
            complete.append(chain)
            for own, segment in zip(free, chain, strict=True):
                own.remove(segment)
    return complete


def features(channels, chain):
    row = []
    for s, segment in zip(channels, chain, strict=True):
        a = abs(np.fft.rfft(cut(s, segment))) / len(cut(s, segment))
        row += [a.mean(), a.std(), a.max(), a.min(), np.diff(a > a.mean()).sum()]
    return row + [peak - chain[0][1] for _, peak, _ in chain[1:]] + [end - start + 1 for start, _, end in chain]


def dated(values, segment, width, trough):
    """The segment's bars, without the delay of the smoothing."""

    def back(bar, most):
        return bar if not most or not bar or np.isnan(values[bar - 1]) else back(bar - 1, most - 1)

    start = back(segment[0], (width - 1) // 2)
    end = back(segment[2], (width - 1) // 2)
    averaged = [bar for bar in range(back(segment[1], width - 1), segment[1] + 1) if start <= bar <= end]
    return start, (min if trough else max)(averaged, key=lambda bar: values[bar]), end
