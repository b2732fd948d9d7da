"""Slow, obvious twins of the GEP kernels. Genes are strings, and windows are lists with the newest value last."""

import math
import statistics

import numpy as np

FIBONACCI = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55]


def divide(left, right):
    return 1.0 if abs(right) <= 1e-9 else left / right


FUNCTIONS = {
    "+": (2, lambda left, right: left + right),
    "-": (2, lambda left, right: left - right),
    "*": (2, lambda left, right: left * right),
    "/": (2, divide),
    "Q": (1, lambda value: math.sqrt(abs(value))),
}


def gene_value(gene, variables):
    known = {"H": 0.5, "1": 1.0, "2": 2.0} | dict(zip("abcdefghijklmn", variables, strict=False))
    unused = list(gene)
    root = (unused.pop(0), [])
    waiting = [root]
    while waiting:
        symbol, children = waiting.pop(0)
        if symbol in FUNCTIONS:
            children += [(unused.pop(0), []) for _ in range(FUNCTIONS[symbol][0])]
            waiting += children

    def value(symbol, children):
        return FUNCTIONS[symbol][1](*(value(*child) for child in children)) if children else known[symbol]

    return value(*root)


def base_and_variables(window, method, dimension):
    newest_first = [float(value) for value in window[::-1]]
    if method == "swpm":
        return 0.0, newest_first[:10]
    if method == "fwaswpm":
        mean = sum(weight * value for weight, value in zip(FIBONACCI[::-1], newest_first, strict=False)) / 143
        return mean, [value - mean for value in newest_first[:10]] + [mean]
    differences = [newest_first[lag] - newest_first[lag + 1] for lag in range(dimension)]
    mean = sum(differences) / dimension
    return newest_first[0] + mean, [*differences, mean, newest_first[0]]


def forecast(formulas, window):
    base, variables = base_and_variables(window, formulas.method, formulas.dimension)
    least, greatest = formulas.changes
    margin = (greatest - least) / 4
    last = window[-1]
    members = []
    for chromosome in formulas.chromosomes:
        pairs = zip(chromosome.weights, chromosome.genes, strict=True)
        terms = [(weight, gene_value(gene, variables)) for weight, gene in pairs if weight]
        change = base + chromosome.intercept + sum(weight * output for weight, output in terms) - last
        sound = all(abs(output) < 1e12 for _, output in terms)
        members.append(last + min(max(change, least - margin), greatest + margin) if sound else last)
    return statistics.median(members)


def fitness(genes, windows, following, method, dimension, fitted):
    """The RMSE, and the forecasts of the training rows."""
    bases, rows = zip(*(base_and_variables(window, method, dimension) for window in windows), strict=True)
    outputs = np.array([[gene_value(gene, row) for gene in genes] for row in rows])
    if not (np.abs(outputs) < 1e12).all():
        return math.inf, None
    target = following - bases
    forecasts = outputs.sum(axis=1)
    if fitted:
        centred = outputs - outputs.mean(axis=0)
        gram = centred.T @ centred
        gram += np.diag(np.diag(gram) * 1e-6 + 1e-9)
        forecasts = target.mean() + centred @ np.linalg.solve(gram, centred.T @ (target - target.mean()))
    return math.sqrt(np.mean((forecasts - target) ** 2)), forecasts + bases
