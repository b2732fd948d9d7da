"""The steps of training a feed-forward network of rectified units.

A layer is an array of (inputs + 1, outputs), whose last input is the bias. These use BLAS, so nothing predicts by them.
The decisions' networks are small enough to gain from a kernel of their own, and share only the optimiser.
"""

import numpy as np

from .jit import compiled_with


def layer_views(flat: np.ndarray, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
    """Cuts the last axis into layers, which share its memory."""
    parts = np.split(flat, np.cumsum([rows * columns for rows, columns in shapes])[:-1], axis=-1)
    return [part.reshape(*flat.shape[:-1], *shape) for part, shape in zip(parts, shapes, strict=True)]


def forward(weights: list[np.ndarray], features: np.ndarray) -> list[np.ndarray]:
    """The features, and then each layer's outputs."""
    activations = [features]
    for layer in weights:
        outputs = activations[-1] @ layer[:-1]
        outputs += layer[-1]
        activations.append(outputs if layer is weights[-1] else np.maximum(outputs, 0, out=outputs))
    return activations


def backward(
    weights: list[np.ndarray], inputs: list[np.ndarray], slopes: np.ndarray, gradients: list[np.ndarray]
) -> None:
    """Fills `gradients`, from each layer's inputs and the slopes of the loss at the outputs."""
    for depth in reversed(range(len(weights))):
        np.matmul(inputs[depth].T, slopes, out=gradients[depth][:-1])
        slopes.sum(axis=0, out=gradients[depth][-1])
        if depth:
            slopes = slopes @ weights[depth][:-1].T * (inputs[depth] > 0)


@compiled_with(error_model="numpy")
def adamw_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    first_moment: np.ndarray,
    second_moment: np.ndarray,
    step: int,
    rate: float,
    weight_decay: float,
) -> None:
    """Updates the weights and moments in place, with betas of 0.9 and 0.99 (Loshchilov and Hutter, 2019)."""
    # The constants keep the loop in float32.
    step_size = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    decay = np.float32(1 - rate * weight_decay)
    epsilon = np.float32(1e-12)
    for index in range(len(weights)):
        slope = gradient[index] + epsilon  # keeps idle weights clear of subnormal numbers, which are slow
        first_moment[index] += np.float32(0.1) * (slope - first_moment[index])
        second_moment[index] += np.float32(0.01) * (slope * slope - second_moment[index])
        update = step_size * first_moment[index] / np.sqrt(second_moment[index] + epsilon)
        weights[index] = weights[index] * decay - update
