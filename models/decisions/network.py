"""Small feed-forward networks. Each learns the size of the move beside its class, which says more per example."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..jit import compiled, compiled_with

_HIDDEN = (64, 32)
_BATCH = 128
_MOST_STEPS = 3000
_FEWEST_STEPS = 150
_EPOCHS = 25
_WARM_STEPS = 50
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.2
_MOVE_WEIGHT = 4.0


def softmax(scores: np.ndarray) -> np.ndarray:
    raised = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True)


def _sizes(features: int, outputs: int) -> list[tuple[int, int]]:
    return [(inputs + 1, width) for inputs, width in pairwise((features, *_HIDDEN, outputs))]


def _split(flat: np.ndarray, sizes: list[tuple[int, int]]) -> list[np.ndarray]:
    parts = np.split(flat, np.cumsum([rows * columns for rows, columns in sizes])[:-1], axis=-1)
    return [part.reshape(*flat.shape[:-1], *size) for part, size in zip(parts, sizes, strict=True)]


def assemble(members: Sequence[np.ndarray], features: int, classes: int) -> list[np.ndarray]:
    """Results of `train`, as the library keeps them: stacked for each depth, without the output for the move."""
    *hidden, last = _split(np.array(members), _sizes(features, classes + 1))
    return [np.ascontiguousarray(weights) for weights in (*hidden, last[:, :, :classes])]


def train(
    features: np.ndarray, happened: np.ndarray, moves: np.ndarray, rows: np.ndarray, sparsity: float, seed: int
) -> np.ndarray:
    """All the weights of one network, fitted on `rows` by AdamW (Loshchilov and Hutter, 2019).

    `happened` is one-hot. `sparsity` is a group lasso on each feature's weights (Yuan and Lin, 2006), which shrinks
    the features that say nothing.
    """
    rng = np.random.default_rng(seed)
    classes = happened.shape[1]
    sizes = _sizes(features.shape[1], classes + 1)
    flat, gradient, mean, square = np.zeros((4, sum(rows * columns for rows, columns in sizes)), np.float32)
    weights = _split(flat, sizes)
    gradients = _split(gradient, sizes)
    for layer in weights:
        layer[:-1] = rng.standard_normal(layer[:-1].shape) * np.sqrt(0.5 / len(layer))
    weights[-1][-1, :classes] = np.log(happened[rows].mean(axis=0) + 1e-3)

    steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    for step, batch in enumerate(rng.choice(rows, (steps, _BATCH)), start=1):
        inputs = [features[batch]]
        for layer in weights[:-1]:
            inputs.append(np.maximum(inputs[-1] @ layer[:-1] + layer[-1], 0))
        error = inputs[-1] @ weights[-1][:-1] + weights[-1][-1]
        error[:, :classes] = softmax(error[:, :classes]) - happened[batch]
        error[:, classes] = _MOVE_WEIGHT * (error[:, classes] - moves[batch]).clip(-1, 1)  # Huber's loss
        for depth in reversed(range(len(weights))):
            np.matmul(inputs[depth].T, error, out=gradients[depth][:-1])
            error.sum(axis=0, out=gradients[depth][-1])
            if depth:
                error = error @ weights[depth][:-1].T * (inputs[depth] > 0)
        rate = _LEARNING_RATE * min(step / _WARM_STEPS, 1 - step / steps)
        _adam(flat, gradient, mean, square, step, rate)
        first = weights[0][:-1]
        size = np.sqrt(np.einsum("ij,ij->i", first, first) / first.shape[1]) + 1e-9
        first *= np.maximum(1 - rate * sparsity / size, 1e-6)[:, None]
    return flat


@compiled_with(error_model="numpy")
def _adam(
    weights: np.ndarray, gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, step: int, rate: float
) -> None:
    single = np.float32
    stride = single(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    kept = single(1 - rate * _WEIGHT_DECAY)
    for index in range(len(weights)):
        slope = gradient[index] + single(1e-12)  # keeps idle weights clear of subnormal numbers, which are slow
        mean[index] += single(0.1) * (slope - mean[index])
        square[index] += single(0.01) * (slope * slope - square[index])
        weights[index] = weights[index] * kept - stride * mean[index] / np.sqrt(square[index] + single(1e-12))


def predict(networks: Sequence[np.ndarray], features: np.ndarray) -> np.ndarray:
    """(occasions, outcomes): the members' mean scores, which are logits."""
    if features.shape[1] + 1 != networks[0].shape[1]:
        raise ValueError("the networks were trained on other features")
    values = features.astype(np.float32, order="C")[:, None]
    for depth, weights in enumerate(networks, start=1):
        outputs = np.empty((len(features), len(weights), weights.shape[2]), np.float32)
        _apply(values, weights, depth < len(networks), outputs)
        values = outputs
    return values.astype(float).mean(axis=1)


@compiled
def _apply(inputs: np.ndarray, weights: np.ndarray, rectify: bool, outputs: np.ndarray) -> None:
    """Not BLAS, whose order of sums, and so whose last bits, depend on how many rows come together."""
    width = weights.shape[2]
    count = inputs.shape[2]
    for member in range(len(weights)):
        own = weights[member]
        for row in range(len(inputs)):
            given = inputs[row, min(member, inputs.shape[1] - 1)]
            sums = outputs[row, member]
            for unit in range(width):
                sums[unit] = own[count, unit]
            for at in range(0, count - 3, 4):
                a = given[at]
                b = given[at + 1]
                c = given[at + 2]
                d = given[at + 3]
                for unit in range(width):
                    sums[unit] += (a * own[at, unit] + b * own[at + 1, unit]) + (
                        c * own[at + 2, unit] + d * own[at + 3, unit]
                    )
            for at in range(count - count % 4, count):
                for unit in range(width):
                    sums[unit] += given[at] * own[at, unit]
            if rectify:
                for unit in range(width):
                    sums[unit] = max(sums[unit], np.float32(0))
