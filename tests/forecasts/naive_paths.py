"""Slow, obvious versions of the path model's kernels. Lookbacks run backwards in time, as there."""

import numpy as np
from scipy.stats import norm


def networks(layers, features):
    members = []
    for member in zip(*layers, strict=True):
        values = features.astype(float)
        for layer in member[:-1]:
            values = np.maximum(values @ layer[:-1] + layer[-1], 0)
        members.append(values @ member[-1][:-1] + member[-1][-1])
    return np.mean(members, axis=0)


def clip_spikes(values, resolution):
    ordered = np.sort(values)
    margin = ordered[-4] - ordered[3] + 2 * resolution
    clipped = values.clip(ordered[3] - margin, ordered[-4] + margin)
    run = np.argmin(clipped != values)
    if run > 1:
        clipped[:run] = values[:run]
    return clipped


def cycles(values, ages, period, age):
    """The latest, fading and trimmed means of the bars a whole number of periods older than `age`."""
    seen = values[(ages >= age) & ((ages - age) % period == 0)]
    if not len(seen):
        return np.zeros(3)
    trimmed = np.sort(seen)[1:-1] if len(seen) > 2 else seen
    return np.array([seen[0], np.average(seen, weights=0.75 ** np.arange(len(seen))), trimmed.mean()])


def missed_shape(values, ages, period, lag):
    span = ages[-1] + 1
    width = period * len(values) // span
    firsts = np.clip(np.arange(len(values)) - width // 2, 0, len(values) - width)
    detrended = (values - [values[first : first + width].mean() for first in firsts])[period // 7 :]
    ages = ages[period // 7 :]
    shape = np.array([cycles(detrended, ages, period, phase)[2] for phase in range(period)])
    by_age = dict(zip(ages, detrended, strict=True))
    pairs = [age for age in ages if age + lag in by_age]
    changes = np.array([by_age[age] - by_age[age + lag] for age in pairs])
    expected = np.array([shape[age % period] - shape[(age + lag) % period] for age in pairs])
    noise = (np.abs(changes - expected).sum() / np.abs(expected).sum()) ** 2
    return shape * max(1 - 1.5 * noise / (len(pairs) / len(set(ages % period)) - 1), 0)


def running_mean(values):
    means = [values[0]]
    for value in values:
        means.append(0.85 * means[-1] + 0.15 * value)
    return np.array(means[1:])


def missed_effect(known, residuals, lag):
    """These two run forward in time, and `known` goes on through the targets."""
    means = running_mean(known)
    terms = np.column_stack([known, means, (known + means) ** 2 / 4])
    changes = terms[lag : len(residuals)] - terms[: len(residuals) - lag]
    moves = residuals[lag:] - residuals[:-lag]
    moves = moves.clip(-5 * np.abs(moves).mean(), 5 * np.abs(moves).mean())
    gram = changes.T @ changes
    weights = np.linalg.solve(gram + np.diag(0.02 * np.diag(gram) + 1e-4 * len(moves)), changes.T @ moves)
    explained = weights @ changes.T @ moves / (moves @ moves)
    return terms @ weights * max(1 - 3 * max(lag / 3, 2) / len(moves) * (1 - explained) / explained, 0)


def describe(values, numbers, known, components, targets):
    """For one known input: each target's base, the residuals, the usual ones, and their ages. Arguments run forward."""
    every = np.r_[numbers, targets]
    shorter = components.periods[0]
    values = 2 * np.sign(values) * (np.sqrt(1 + components.compression * np.abs(values)) - 1) / components.compression
    known = filled((known - components.input_centres[0]) / components.input_scales[0], shorter)
    explained = components.profile[every % components.profile_period].astype(float)
    for table, series in zip(components.effects[0], (known, running_mean(known)), strict=True):
        phases = (2 * (every % shorter) + 1) * len(table) // (2 * shorter)
        knots = np.linspace(-1, 1, table.shape[1])
        explained += [np.interp(value, knots, table[phase]) for value, phase in zip(series, phases, strict=True)]
    explained *= components.unit
    explained += missed_effect(known, values - explained[: len(values)], shorter)

    residuals = clip_spikes((values - explained[: len(values)])[::-1], components.unit / 2)
    ages = numbers[-1] - numbers[::-1]
    bases = explained[len(values) :]
    for period in components.periods:
        shape = missed_shape(residuals, ages, period, max(shorter // 8, 1))
        residuals = residuals - shape[ages % period]
        bases = bases + shape[(numbers[-1] - targets) % period]
    centred = residuals - residuals.mean()
    limit = 2.5 * np.abs(centred).mean()
    return bases + residuals[0], centred, centred.clip(-limit, limit), ages


def analogue_moves(by_age, period, ahead):
    """The moves to the analogues' level, and by their move. `by_age` maps each bar's age to its residual."""
    fading = np.exp(-3 * np.arange(period) / period)
    distances = {}
    for cycle in range(1, min((max(by_age) + 1) // period - 1, 28) + 1):
        shared = [age for age in range(period) if age in by_age and age + cycle * period in by_age]
        if 0 in shared and fading[shared].sum() * (1 - fading[1]) > 0.5:
            differences = np.array([by_age[age] - by_age[age + cycle * period] for age in shared])
            differences -= 0.85 * np.average(differences, weights=fading[shared])
            distances[cycle] = np.average(np.abs(differences), weights=fading[shared])
    third = sorted(distances.values())[2]
    usable = [cycle for cycle in distances if cycle * period - ahead in by_age]
    weights = [np.exp(-3 * distances[cycle] / third - 0.02 * cycle) for cycle in usable]
    then = np.average([by_age[cycle * period - ahead] for cycle in usable], weights=weights)
    return then - by_age[0], then - np.average([by_age[cycle * period] for cycle in usable], weights=weights)


def move_to_median(by_age, period, ahead):
    same_phase = [by_age[age] for age in sorted(by_age) if (age + ahead) % period == 0]
    return np.median(same_phase[:5]) - by_age[0]


def filled(known, period):
    known = np.where(np.abs(known) > 5, np.nan, known)
    there = np.flatnonzero(~np.isnan(known))
    values = []
    for index, value in enumerate(known):
        before = values[index - period] if index >= period else values[-1] if values else 0.0
        around = [*there[there < index][-1:], *there[there > index][:1]]
        if len(around) == 2 and around[1] - around[0] - 1 <= max(period // 4, 1):
            before = np.interp(index, around, known[around])
        values.append(before if np.isnan(value) else value)
    return np.array(values)


def yearly_cycle(annual, years):
    angles = 2 * np.pi * np.multiply.outer(years, np.arange(1, len(annual) + 1))
    return np.sin(angles) @ annual[:, 0] + np.cos(angles) @ annual[:, 1]


def covariate_features(values, centre, scale):
    means = [centre, *(np.nanmean(values[-bars:]) for bars in (24, 4, 1))]
    return (np.diff(means) * [1, 2, 4] / scale).clip(-4, 4)


def expand(values, strength):
    """The inverse of John and Draper's transformation, with a power of a half."""
    return np.sign(values) * ((1 + strength * np.abs(values) / 2) ** 2 - 1) / strength


def quantiles(outputs, centre, scale, widths, stretches, strength, levels, wanted):
    """One step's quantiles, from the networks' at `levels`. `stretches` are those below and above the median."""
    ordered = np.sort(outputs)
    median = np.median(ordered)
    distances = (ordered - median) * widths * np.where(np.array(levels) > 0.5, stretches[1], stretches[0])
    values = np.sort(expand(centre + scale * (median + distances), strength))
    return np.interp(norm.ppf(wanted), norm.ppf(levels), values)


def learnt_stretches(ranges, actual, bands):
    """The logarithms of (bands, 2) stretches, after a bar that was forecast by these (band, lower, upper)."""
    stretches = np.zeros((bands, 2))
    for band, lower, upper in ranges:
        shares = np.where(np.arange(bands) == band, 1, 0.15)
        stretches += 0.02 * np.outer(shares, [(actual < lower) - 0.1, (actual > upper) - 0.1])
    return stretches
