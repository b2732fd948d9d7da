"""A slow, obvious version of the scene method. It shares no code with the product.

A channel is an array with one entry for every bar, and NaN where that is missing. A segment is (start, peak, end).
"""

import numpy as np

FOOT = 0.1


def smooth(values, width):
    """Returns the trailing means. At the start and after a gap, the first value is repeated."""
    means = []
    for bar in range(len(values)):
        run = [values[bar]]
        while len(run) < width and bar >= len(run) and not np.isnan(values[bar - len(run)]):
            run.append(values[bar - len(run)])
        means.append(sum(run + run[-1:] * (width - len(run))) / width)
    return np.array(means)


def heights(values, width, trough):
    """Returns the smoothed values as robust z-scores."""
    means = smooth(values, width)
    median = np.nanmedian(means)
    return (means - median) / (1.4826 * np.nanmedian(abs(means - median))) * (-1 if trough else 1)


def subtract_drift(values, bars):
    """Returns each value less the median of the last so many bars."""
    detrended = values.copy()
    for bar in np.flatnonzero(~np.isnan(values)):
        detrended[bar] -= np.nanmedian(values[max(bar + 1 - bars, 0) : bar + 1])
    return detrended


def segments(channel, reach, threshold, max_missing=0, fixed_windows=False):
    found = []
    for peak in np.flatnonzero(channel > threshold):
        top = channel[peak]
        before = [bar for bar in range(peak - 1, peak - reach - 1, -1) if bar >= 0 and not np.isnan(channel[bar])]
        after = [bar for bar in range(peak + 1, peak + reach + 1) if bar < len(channel) and not np.isnan(channel[bar])]
        feet_before = [bar for bar in before if channel[bar] <= FOOT * top]
        feet_after = [bar for bar in after if channel[bar] <= FOOT * top]

        # Bars beyond the ends of the series count as known on a side whose foot was seen.
        known = len(before) + len(after)
        if feet_before and not fixed_windows:
            known += max(reach - peak, 0)
        if feet_after and not fixed_windows:
            known += max(peak + reach + 1 - len(channel), 0)
        if known < 2 * reach - max_missing:
            continue

        if fixed_windows:
            if channel[before[0]] < top > channel[after[0]]:
                found.append((before[-1], peak, after[-1]))
        elif max(channel[before]) < top >= max(channel[after]):
            start = feet_before[0] if feet_before else before[-1]
            end = feet_after[0] if feet_after else after[-1]
            found.append((start, peak, end))
    return found


def known_heights(channel, segment):
    start, _, end = segment
    part = channel[start : end + 1]
    return part[~np.isnan(part)]


def standardise(values):
    return (values - values.mean()) / values.std() if np.ptp(values) else 0 * values


def dtw_corr(x, y):
    x = standardise(x)
    y = standardise(y)
    times = np.linspace(0, 1, max(len(x), len(y)))
    stretched = [np.interp(times, np.linspace(0, 1, len(values)), values) for values in (x, y)]
    correlation = np.corrcoef(stretched)[0, 1] if x.any() and y.any() else 0
    if correlation < 0:
        y = 2 * y.mean() - y
    costs = {(-1, -1): 0}
    for i, a in enumerate(x.tolist()):
        for j, b in enumerate(y.tolist()):
            cheapest = min(costs.get(cell, np.inf) for cell in ((i - 1, j), (i, j - 1), (i - 1, j - 1)))
            costs[i, j] = (a - b) ** 2 + cheapest
    return costs[len(x) - 1, len(y) - 1] ** 0.5 / (1 + abs(correlation))


def chains(channels, segments_by_channel, reach):
    """Returns the complete chains of one segment from each channel."""
    free = [list(found) for found in segments_by_channel]
    complete = []
    for driver in segments_by_channel[0]:
        chain = [driver]
        for index in range(1, len(channels)):
            _, last_peak, _ = chain[-1]
            near = [(start, peak, end) for start, peak, end in free[index] if abs(peak - last_peak) <= 2 * reach]
            if not near:
                break
            last = known_heights(channels[index - 1], chain[-1])
            distances = [dtw_corr(last, known_heights(channels[index], segment)) for segment in near]
            chain.append(near[np.argmin(distances)])
        else:
            complete.append(chain)
            for unused, segment in zip(free, chain, strict=True):
                unused.remove(segment)
    return complete


def features(channels, chain):
    spectra = []
    for channel, segment in zip(channels, chain, strict=True):
        known = known_heights(channel, segment)
        amplitudes = abs(np.fft.rfft(known)) / len(known)
        crossings = np.diff(amplitudes > amplitudes.mean()).sum()
        spectra += [amplitudes.mean(), amplitudes.std(), amplitudes.max(), amplitudes.min(), crossings]
    first_peak, *later_peaks = (peak for _, peak, _ in chain)
    lags = [peak - first_peak for peak in later_peaks]
    lengths = [end - start + 1 for start, _, end in chain]
    return spectra + lags + lengths


def undo_smoothing_lag(values, segment, width, trough):
    """Returns the segment's bars as a record gives them."""

    def step_back(bar, bars):
        while bars and bar and not np.isnan(values[bar - 1]):
            bar -= 1
            bars -= 1
        return bar

    start, peak, end = segment
    start = step_back(start, (width - 1) // 2)
    end = step_back(end, (width - 1) // 2)
    averaged = [bar for bar in range(step_back(peak, width - 1), peak + 1) if start <= bar <= end]
    most_extreme = min if trough else max
    return start, most_extreme(averaged, key=lambda bar: values[bar]), end
