"""Slow, obvious versions of the regime kernels, written from the formulas. They share no code with the product."""

from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np

PSEUDOCOUNT = 0.01
MIN_NOISE = 0.01


def segments(values, count, piece, smoothing):
    """Returns the borders and slopes of the trend segments, computed in exact fractions."""
    padded = [Fraction(values[0])] * (smoothing - 1) + [Fraction(value) for value in values]
    smooth = [sum(padded[point : point + smoothing]) / smoothing for point in range(len(values))]
    signs = [(after > before) - (after < before) for before, after in pairwise(smooth)]
    last = len(signs)
    turning_points = [0, *(point for point in range(1, last) if signs[point] != signs[point - 1]), last]
    borders = []
    for start, end in pairwise(turning_points):
        borders += range(start, max(end - piece, start) + 1, piece)
    borders.append(last)

    def slope(start, end):
        return (smooth[end] - smooth[start]) / (end - start)

    def merge_cost(start, middle, end):
        weight = Fraction((middle - start) * (end - middle), end - start)
        return weight * (slope(start, middle) - slope(middle, end)) ** 2

    while len(borders) - 1 > count:
        merges = [
            (merge_cost(start, middle, end), middle)
            for start, middle, end in zip(borders, borders[1:], borders[2:], strict=False)
            if middle not in turning_points
        ]
        if not merges:
            break
        _, cheapest = min(merges)
        borders.remove(cheapest)
    return borders, [float(slope(start, end)) for start, end in pairwise(borders)]


def _forward_backward(model, frames):
    """Returns the densities and both passes. They are not scaled, so they suit short windows only."""
    densities = np.empty((len(frames), len(model.means)))
    for state, (mean, loadings, noise) in enumerate(zip(model.means, model.loadings, model.noise, strict=True)):
        covariance = loadings @ loadings.T + np.diag(noise)
        squares = [(frame - mean) @ np.linalg.inv(covariance) @ (frame - mean) for frame in frames]
        densities[:, state] = np.exp(-np.array(squares) / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))
    forward = [model.initial * densities[0]]
    for density in densities[1:]:
        forward.append(forward[-1] @ model.transitions * density)
    backward = [np.ones(len(model.means))]
    for density in densities[:0:-1]:
        backward.insert(0, model.transitions @ (density * backward[0]))
    return densities, np.array(forward), np.array(backward)


def log_likelihood(model, frames):
    _, forward, _ = _forward_backward(model, frames)
    return np.log(forward[-1].sum())


def baum_welch_step(model, windows):
    """Returns the next initial probabilities, transitions, means, loadings and noise."""
    occupancies = []
    transitions = PSEUDOCOUNT
    for frames in windows:
        densities, forward, backward = _forward_backward(model, frames)
        likelihood = forward[-1].sum()
        occupancies.append(forward * backward / likelihood)
        for time in range(1, len(frames)):
            ahead = densities[time] * backward[time]
            transitions = transitions + np.outer(forward[time - 1], ahead) * model.transitions / likelihood
    initial = sum(occupancy[0] for occupancy in occupancies) + PSEUDOCOUNT

    all_frames = np.concatenate(windows)
    states = []
    for weights, old, old_noise in zip(np.concatenate(occupancies).T, model.loadings, model.noise, strict=True):
        covariance = np.cov(all_frames.T, aweights=weights, bias=True)
        beta = old.T @ np.linalg.inv(old @ old.T + np.diag(old_noise))
        new = covariance @ beta.T @ np.linalg.inv(np.eye(old.shape[1]) - beta @ old + beta @ covariance @ beta.T)
        new_noise = np.maximum(np.diag(covariance - new @ beta @ covariance), MIN_NOISE)
        states.append((np.average(all_frames, 0, weights), new, new_noise))
    means, loadings, noise = map(np.array, zip(*states, strict=True))
    return initial / initial.sum(), transitions / transitions.sum(1, keepdims=True), means, loadings, noise


def gaussian(frames, projection):
    """Returns the mean and covariance of the projected frames."""
    covariance = np.cov(frames.T, bias=True) + 1e-3 * np.eye(frames.shape[1])
    return frames.mean(0) @ projection, projection.T @ covariance @ projection


def divergence(one, other):
    """Returns the Kullback-Leibler divergence of one Gaussian from another."""
    mean, covariance = one
    other_mean, other_covariance = other
    shift = mean - other_mean
    precision = np.linalg.inv(other_covariance)
    log_volume_ratio = np.log(np.linalg.det(other_covariance) / np.linalg.det(covariance))
    return (np.trace(precision @ covariance) + shift @ precision @ shift - len(shift) + log_volume_ratio) / 2


def convolution_features(window, filters):
    """Returns the count and mean excess of each bias, shaped (bias rows, 2, kernels)."""
    choices = list(combinations(range(9), 3))
    kernels = np.array([[2 if tap in chosen else -1 for tap in range(9)] for chosen in choices + choices[3::7]])
    groups = np.repeat(range(len(filters.mixes)), filters.bias_counts)
    length = len(window)
    features = []
    for row, (group, biases) in enumerate(zip(groups, filters.biases, strict=True)):
        dilation = filters.dilations[group]
        inputs = np.diff(window, axis=0, prepend=window[:1]) if filters.of_changes[group] else window
        padded = np.pad(inputs @ filters.mixes[group], ((4 * dilation, 4 * dilation), (0, 0)))
        outputs = sum(padded[tap * dilation :][:length] * kernels[:, tap] for tap in range(9))
        margin = min(4 * dilation, (length - 1) // 2) if row % 2 else 0
        above = outputs[margin : length - margin] - biases
        counts = (above > 0).sum(0)
        features.append([counts, above.clip(0).sum(0) / counts.clip(1)])
    return np.array(features)
