"""Slow, obvious twins of the regime kernels, written from the formulas."""

from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np


def segments(values, count, piece, smoothing):
    """In exact fractions."""
    padded = [Fraction(values[0])] * (smoothing - 1) + [Fraction(value) for value in values]
    smooth = [sum(padded[at : at + smoothing]) / smoothing for at in range(len(values))]
    signs = [(b > a) - (b < a) for a, b in pairwise(smooth)]
    important = [0, *(at for at in range(1, len(signs)) if signs[at] != signs[at - 1]), len(signs)]
    borders = [at for a, b in pairwise(important) for at in range(a, max(b - piece, a) + 1, piece)] + [len(signs)]

    def slope(a, b):
        return (smooth[b] - smooth[a]) / (b - a)

    while len(borders) - 1 > count:
        merges = [
            (Fraction((b - a) * (c - b), c - a) * (slope(a, b) - slope(b, c)) ** 2, b)
            for a, b, c in zip(borders, borders[1:], borders[2:], strict=False)
            if b not in important
        ]
        if not merges:
            break
        borders.remove(min(merges)[1])
    return borders, [float(slope(a, b)) for a, b in pairwise(borders)]


def _passes(model, frames):
    """Unscaled, so for short windows only."""
    densities = np.empty((len(frames), len(model.means)))
    for state, (mean, loadings, noise) in enumerate(zip(model.means, model.loadings, model.noise, strict=True)):
        covariance = loadings @ loadings.T + np.diag(noise)
        squares = [(frame - mean) @ np.linalg.inv(covariance) @ (frame - mean) for frame in frames]
        densities[:, state] = np.exp(-np.array(squares) / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))
    forward = [model.initial * densities[0]]
    backward = [np.ones(len(model.means))]
    for density, later in zip(densities[1:], densities[:0:-1], strict=True):
        forward.append(forward[-1] @ model.transitions * density)
        backward.insert(0, model.transitions @ (later * backward[0]))
    return densities, np.array(forward), np.array(backward)


def log_likelihood(model, frames):
    return np.log(_passes(model, frames)[1][-1].sum())


def baum_welch_step(model, windows):
    shares = []
    moves = 0.01
    for frames in windows:
        densities, forward, backward = _passes(model, frames)
        shares.append(forward * backward / forward[-1].sum())
        for time in range(1, len(frames)):
            ahead = densities[time] * backward[time]
            moves = moves + np.outer(forward[time - 1], ahead) * model.transitions / forward[-1].sum()
    initial = sum(own[0] for own in shares) + 0.01
    every = np.concatenate(windows)
    states = []
    for weights, old, noise in zip(np.concatenate(shares).T, model.loadings, model.noise, strict=True):
        covariance = np.cov(every.T, aweights=weights, bias=True)
        beta = old.T @ np.linalg.inv(old @ old.T + np.diag(noise))
        new = covariance @ beta.T @ np.linalg.inv(np.eye(old.shape[1]) - beta @ old + beta @ covariance @ beta.T)
        floored = np.maximum(np.diag(covariance - new @ beta @ covariance), 0.01)
        states.append((np.average(every, 0, weights), new, floored))
    return initial / initial.sum(), moves / moves.sum(1, keepdims=True), *map(np.array, zip(*states, strict=True))


def gaussian(frames, projection):
    covariance = np.cov(frames.T, bias=True) + 1e-3 * np.eye(frames.shape[1])
    return frames.mean(0) @ projection, projection.T @ covariance @ projection


def divergence(one, other):
    """Kullback-Leibler, one way."""
    shift = one[0] - other[0]
    precision = np.linalg.inv(other[1])
    volumes = np.log(np.linalg.det(other[1]) / np.linalg.det(one[1]))
    return (np.trace(precision @ one[1]) + shift @ precision @ shift - len(shift) + volumes) / 2


def convolution_features(window, filters):
    """(bias rows, count and mean excess, kernels)"""
    choices = list(combinations(range(9), 3))
    kernels = np.array([[2 if tap in own else -1 for tap in range(9)] for own in choices + choices[3::7]])
    groups = np.repeat(range(len(filters.mixes)), filters.bias_counts)
    length = len(window)
    rows = []
    for row, (group, biases) in enumerate(zip(groups, filters.biases, strict=True)):
        dilation = filters.dilations[group]
        seen = np.diff(window, axis=0, prepend=window[:1]) if filters.of_changes[group] else window
        padded = np.pad(seen @ filters.mixes[group], ((4 * dilation, 4 * dilation), (0, 0)))
        outputs = sum(padded[tap * dilation :][:length] * kernels[:, tap] for tap in range(9))
        margin = min(4 * dilation, (length - 1) // 2) if row % 2 else 0
        above = outputs[margin : length - margin] - biases
        rows.append([(above > 0).sum(0), above.clip(0).sum(0) / (above > 0).sum(0).clip(1)])
    return np.array(rows)
