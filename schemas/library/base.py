"""numpy arrays as fields of a JSON document."""

import base64
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PlainSerializer, PlainValidator

FIXED_POINT = 4096
"""Normalised windows lie on a grid of this many steps to the unit, and are stored as 16-bit counts of steps."""


class Packed(BaseModel):
    """Little-endian numbers in row-major order, as base64."""

    shape: list[NonNegativeInt]
    data: str


def _field(held: str, stored: str, scale: int = 1) -> tuple[PlainValidator, PlainSerializer]:
    def read(value: Any) -> np.ndarray:
        if not isinstance(value, np.ndarray):
            packed = Packed.model_validate(value)
            value = np.frombuffer(base64.b64decode(packed.data, validate=True), stored).reshape(packed.shape)
            value = value if scale == 1 else value / scale
        if not np.isfinite(value).all():
            raise ValueError("an array holds NaN or infinity")
        return np.array(value, held, order="C")

    def write(array: np.ndarray) -> Packed:
        return Packed(shape=list(array.shape), data=base64.b64encode((array * scale).astype(stored).tobytes()).decode())

    return PlainValidator(read, json_schema_input_type=Packed), PlainSerializer(write, return_type=Packed)


_REALS = _field("f4", "<f4")
_INTEGERS = _field("i8", "<i8")
_SHAPES = _field("f4", "<i2", FIXED_POINT)

Reals = Annotated[np.ndarray, _REALS[0], _REALS[1]]
Integers = Annotated[np.ndarray, _INTEGERS[0], _INTEGERS[1]]
Shapes = Annotated[np.ndarray, _SHAPES[0], _SHAPES[1]]


def expect_shape(name: str, array: np.ndarray, *shape: int | None) -> None:
    """Kernels check no bounds, so every array is measured as it is read. None stands for any size but 0."""
    if array.ndim != len(shape) or not all(
        size == wanted or (wanted is None and size) for size, wanted in zip(array.shape, shape, strict=True)
    ):
        raise ValueError(f"{name} is shaped {array.shape}, not {shape}")


def expect_within(name: str, numbers: Any, low: float, high: float) -> None:
    if np.size(numbers) and not low <= np.min(numbers) <= np.max(numbers) <= high:
        raise ValueError(f"{name} must lie between {low} and {high}")
