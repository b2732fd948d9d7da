"""The parts of the weighted rule: the networks, stacking, and the cycles among its features."""

import numpy as np
import pytest

from tercet.models.backpropagation import adamw_step
from tercet.models.decisions import network, training
from tercet.models.decisions.features import find_cycles
from tercet.models.decisions.stacking import fit_stacking, stack_evidence
from tercet.schemas.time import HOUR_US


def test_prediction_equals_plain_matrix_products_and_ignores_the_batch():
    rng = np.random.default_rng(0)
    networks = [rng.standard_normal(shape).astype(np.float32) for shape in ((4, 12, 9), (4, 10, 6), (4, 7, 3))]
    features = rng.standard_normal((50, 11)).astype(np.float32)
    members = []
    for first, second, last in zip(*networks, strict=True):
        hidden = np.maximum(np.maximum(features @ first[:-1] + first[-1], 0) @ second[:-1] + second[-1], 0)
        members.append(hidden @ last[:-1] + last[-1])
    scores = network.predict(networks, features)
    assert scores == pytest.approx(np.mean(members, axis=0), abs=1e-4)
    assert (scores[17:18] == network.predict(networks, features[17:18])).all()


def test_an_adamw_step_equals_the_published_formula():
    rng = np.random.default_rng(0)
    weights, gradient, mean, square = rng.random((4, 30)).astype(np.float32)
    new_mean = 0.9 * mean + 0.1 * gradient
    new_square = 0.99 * square + 0.01 * gradient**2
    expected = weights * (1 - 0.01 * 0.2) - 0.01 * (new_mean / (1 - 0.9**5)) / np.sqrt(new_square / (1 - 0.99**5))
    adamw_step(weights, gradient, mean, square, step=5, rate=0.01, weight_decay=0.2)
    assert weights == pytest.approx(expected, abs=1e-5)


def naive_training(features, one_hot, moves, rows, sparsity, seed, steps):
    rng = np.random.default_rng(seed)
    moves = moves / moves.std()
    shapes = [(features.shape[1], 64), (64, 32), (32, one_hot.shape[1] + 1)]
    layers = [np.vstack([rng.standard_normal((n, m)) * np.sqrt(0.5 / (n + 1)), np.zeros(m)]) for n, m in shapes]
    layers[-1][-1, :-1] = np.log(one_hot[rows].mean(axis=0) + 1e-3)
    means = [0.0] * 3
    squares = [0.0] * 3
    for step, batch in enumerate(rng.choice(rows, (steps, 128)), start=1):
        inputs = []
        values = features[batch]
        for layer in layers:
            inputs.append(np.c_[np.maximum(values, 0) if inputs else values, np.ones(128)])
            values = inputs[-1] @ layer
        odds = np.exp(values[:, :-1])
        misses = (values[:, -1] - moves[batch]).clip(-1, 1)
        slopes = np.c_[odds / odds.sum(axis=1, keepdims=True) - one_hot[batch], 4 * misses]
        rate = 3e-3 * min(step / 50, 1 - step / steps)
        for depth in 2, 1, 0:
            gradient = inputs[depth].T @ slopes
            slopes = (slopes @ layers[depth].T * (inputs[depth] > 0))[:, :-1]
            means[depth] = 0.9 * means[depth] + 0.1 * gradient
            squares[depth] = 0.99 * squares[depth] + 0.01 * gradient**2
            direction = means[depth] / (1 - 0.9**step) / np.sqrt((squares[depth] + 1e-12) / (1 - 0.99**step))
            layers[depth] = layers[depth] * (1 - 0.2 * rate) - rate * direction
        norms = np.sqrt(np.square(layers[0][:-1]).mean(axis=1, keepdims=True))
        layers[0][:-1] *= np.maximum(1 - rate * sparsity / norms, 1e-6)
    return np.concatenate([layer.ravel() for layer in layers])


@pytest.mark.parametrize(("width", "classes"), [(7, 2), (18, 3)])
def test_training_equals_the_twin(width, classes):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((300, width)).astype(np.float32)
    moves = features[:, 0] + rng.standard_normal(300)
    one_hot = np.eye(classes)[(moves + 1).clip(0, classes - 1).astype(int)]
    arguments = (features, one_hot, moves, np.arange(50, 300), 0.1, 1)
    errors = np.abs(training.train(*arguments) - naive_training(*arguments, steps=150))
    assert errors.mean() < 1e-4  # not the greatest: rounding can switch a unit on for one example


def test_a_network_learns_an_interaction_and_shrinks_noise():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((4000, 10)).astype(np.float32)
    moves = features[:, 0] * features[:, 1]
    one_hot = np.eye(2, dtype=np.float32)[(moves > 0).astype(int)]
    member = training.train(features, one_hot, moves, rows=np.arange(3000), sparsity=0.15, seed=0)
    networks = network.assemble([member], features=10, classes=2)
    assert (network.predict(networks, features[3000:]).argmax(axis=1) == (moves[3000:] > 0)).mean() > 0.9
    weight_sizes = np.abs(networks[0][0, :-1]).mean(axis=1)
    assert weight_sizes[2:].max() < 0.5 * weight_sizes[:2].min()


def test_stacking_calibrates_and_gives_contrary_evidence_no_weight():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((20_000, 3))
    one_hot = np.eye(3)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    evidence = np.stack([4 * logits, rng.standard_normal(logits.shape), -one_hot], axis=1)
    weights, biases = fit_stacking(evidence, one_hot, row_weight=1)
    assert weights == pytest.approx([0.25, 0, 0], abs=0.02)
    assert np.abs(stack_evidence(evidence, weights, biases) - network.softmax(logits)).mean() < 0.01


def test_the_tide_is_found_through_gaps_and_noise_has_no_cycles():
    rng = np.random.default_rng(0)
    hours = np.flatnonzero(rng.random(20_000) < 0.8)
    tide = 0.2 * np.sin(2 * np.pi * hours / 12.42)
    periods = find_cycles(hours * HOUR_US, tide + rng.standard_normal(len(hours)), HOUR_US)
    assert np.array(periods) / HOUR_US == pytest.approx([12.42], abs=0.001)
    assert not any(find_cycles(hours * HOUR_US, rng.standard_normal(len(hours)), HOUR_US) for _ in range(10))
