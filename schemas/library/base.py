"""The base classes of stored models, and numpy arrays as their fields.

A model file is one line that has its kind, its format version and a SHA-256, and then the JSON that was hashed.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PlainSerializer, PlainValidator, ValidationError

from ..errors import TercetError, first_error
from ..settings import Layout

MAX_BYTES = 256 << 20
_HEADER = re.compile(rb"tercet-(?P<kind>[a-z-]{1,40}) (?P<version>\d{1,9}) (?P<sha256>[0-9a-f]{64})\r?\n")
_BETWEEN_MODELS = re.compile(rb"\n(?=tercet-)")  # no line of JSON starts so

FIXED_POINT = 4096
"""Normalised windows lie on a grid of this many steps to the unit, and are stored as 16-bit counts of steps."""


class LibraryPart(BaseModel):
    """The base of everything in a model file. It is immutable, and refuses unknown fields and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Packed(BaseModel):
    """An array, as little-endian numbers in row-major order and in base64."""

    shape: list[NonNegativeInt]
    data: str


def _array_field(in_memory: str, stored: str, scale: int = 1) -> tuple[PlainValidator, PlainSerializer]:
    """Returns the validator and the serialiser of an array with these dtypes in memory and in the file."""

    def read(value: Any) -> np.ndarray:
        if not isinstance(value, np.ndarray):
            packed = Packed.model_validate(value)
            value = np.frombuffer(base64.b64decode(packed.data, validate=True), stored).reshape(packed.shape)
            value = value if scale == 1 else value / scale
        if not np.isfinite(value).all():
            raise ValueError("an array holds NaN or infinity")
        return np.array(value, in_memory, order="C")

    def write(array: np.ndarray) -> Packed:
        return Packed(shape=list(array.shape), data=base64.b64encode((array * scale).astype(stored).tobytes()).decode())

    return PlainValidator(read, json_schema_input_type=Packed), PlainSerializer(write, return_type=Packed)


_REALS = _array_field("f4", "<f4")
_INTEGERS = _array_field("i8", "<i8")
_SHAPES = _array_field("f4", "<i2", FIXED_POINT)

Reals = Annotated[np.ndarray, _REALS[0], _REALS[1]]
Integers = Annotated[np.ndarray, _INTEGERS[0], _INTEGERS[1]]
Shapes = Annotated[np.ndarray, _SHAPES[0], _SHAPES[1]]
"""Normalised windows, which are stored in fixed point."""


def expect_shape(name: str, array: np.ndarray, *shape: int | None) -> None:
    """Raises ValueError unless the array has this shape. None stands for any size but 0.

    Kernels check no bounds, so every array is checked when it is loaded.
    """
    if array.ndim != len(shape) or not all(
        size == wanted or (wanted is None and size) for size, wanted in zip(array.shape, shape, strict=True)
    ):
        raise ValueError(f"{name} is shaped {array.shape}, not {shape}")


def expect_within(name: str, numbers: Any, low: float, high: float) -> None:
    """Raises ValueError unless all the numbers lie from `low` to `high`."""
    if np.size(numbers) and not low <= np.min(numbers) <= np.max(numbers) <= high:
        raise ValueError(f"{name} must lie between {low} and {high}")


class ModelFile(LibraryPart):
    """The base of a model that is saved as a file of its own, with a version and a checksum."""

    KIND: ClassVar[str]
    """Its name in messages and in the file's first line, as in `regime model`."""
    NEWEST_VERSION: ClassVar[int] = 1

    @property
    def format_version(self) -> int:
        """The oldest format that can hold it."""
        return self.NEWEST_VERSION

    @cached_property
    def _body(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"

    @cached_property
    def id(self) -> str:
        """The start of the checksum."""
        return hashlib.sha256(self._body).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        """Returns the file's content."""
        header = f"tercet-{self.KIND.replace(' ', '-')} {self.format_version} {hashlib.sha256(self._body).hexdigest()}"
        return header.encode() + b"\n" + self._body

    @classmethod
    def from_bytes(cls, data: bytes, label: str | None = None) -> Self:
        """Parses a file's content. Raises TercetError if it is damaged, or is of a newer format."""
        header = _HEADER.match(data)
        label = label or f"the {cls.KIND}"
        if not header or header["kind"].decode() != cls.KIND.replace(" ", "-"):
            raise TercetError(f"{label} is damaged or is not a Tercet {cls.KIND}: its first line is wrong")
        version = int(header["version"])
        if not 1 <= version <= cls.NEWEST_VERSION:
            raise TercetError(f"{label} has format {version}, and this Tercet reads {cls.NEWEST_VERSION}: upgrade")
        if len(data) > MAX_BYTES:
            raise TercetError(f"{label} is larger than {MAX_BYTES >> 20} MiB")
        body = data[header.end() :].rstrip(b"\r\n") + b"\n"  # git on Windows rewrites line ends
        if hashlib.sha256(body).hexdigest().encode() != header["sha256"]:
            raise TercetError(f"{label} is damaged: its checksum does not match. Copy or mine it again")
        try:
            model = cls.model_validate_json(body)
        except ValidationError as error:
            raise TercetError(f"{label} is damaged: {first_error(error)}") from None
        vars(model)["_body"] = body  # its id must not depend on how this version would write it
        return model

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a file. Raises TercetError if it cannot be read or used."""
        return cls.from_bytes(cls._read(path), str(path))

    @classmethod
    def load_all(cls, path: str | os.PathLike[str]) -> list[Self]:
        """Like `load`, for a file that may hold several models end to end."""
        data = cls._read(path)
        if len(data) > MAX_BYTES:
            return [cls.from_bytes(data, str(path))]  # which says that it is too large
        return [cls.from_bytes(part, str(path)) for part in _BETWEEN_MODELS.split(data)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file atomically, so that a reader sees the old one or the new one."""
        self.save_all([self], path)

    @classmethod
    def save_all(cls, models: Iterable[Self], path: str | os.PathLike[str]) -> None:
        """Like `save`, for several models end to end."""
        data = b"".join(model.to_bytes() for model in models)
        if len(data) > MAX_BYTES:
            raise TercetError(f"cannot write the {cls.KIND} {path}: it would be larger than {MAX_BYTES >> 20} MiB")
        partial = Path(f"{path}.{os.getpid()}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise TercetError(f"cannot write the {cls.KIND} {path}: {error.strerror}") from None

    @classmethod
    def _read(cls, path: str | os.PathLike[str]) -> bytes:
        """A file's content, or as much as shows that it is too large."""
        try:
            with Path(path).open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            raise TercetError(f"cannot read the {cls.KIND} {path}: {error.strerror}") from None


class TaskModel(LibraryPart):
    """The part of a library that one optional task has fitted."""

    @property
    def lookback(self) -> int:
        """How many of the latest B bars the task reads at a close."""
        return 1

    @property
    def format_version(self) -> int:
        """The oldest format of library that can hold it."""
        return 2

    def check_layout(self, layout: Layout) -> None:
        """Raises ValueError if it cannot run on a library of this layout."""
