"""The library file: one line that names the format, its version and a SHA-256, then the JSON that was hashed."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationError, model_validator

from ..errors import TercetError, first_problem
from ..settings import Columns, Layout, Question
from ..times import EARLIEST_US, END_OF_DATA_US
from .arrays import expect_within
from .model import Model, Part
from .validation import Policy, Validation

FORMAT_VERSION = 1
MAX_BYTES = 256 << 20
_HEADER = re.compile(rb"tercet-library (\d{1,9}) ([0-9a-f]{64})\r?\n")
_Time = Annotated[int, Field(ge=EARLIEST_US, le=END_OF_DATA_US)]


class Library(Part):
    """All that a worker needs to decide. Data only."""

    layout: Layout
    question: Question
    columns: Columns
    """How the history was read, so that replay reads a file like it in the same way."""
    series: dict[str, list[str]]
    """The mined series, each with its attributes."""
    mined_from_us: _Time
    mined_until_us: _Time
    """The end of the last mined bar."""
    policy: Policy
    validation: Validation
    model: Model

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        model, outcomes = self.model, len(self.question.outcome.classes)
        per_outcome = (
            model.base_rates,
            self.policy.thresholds,
            self.policy.proven,
            self.policy.trust,
            self.validation.by_outcome,
        )
        expect_within("the number of outcomes", [len(values) for values in per_outcome], outcomes, outcomes)
        expect_within("an episode's series", model.episodes.series, 0, len(self.series) - 1)
        covariates = len(self.layout.channels)
        expect_within("the number of covariates", len(model.context.covariate_levels), covariates, covariates)
        layers = self.layout.layers
        for spans, patterns, episodes in zip(
            (layers.a, layers.b, layers.c), model.layers, model.episodes.windows, strict=True
        ):
            columns = len(spans) * (1 + covariates)
            expect_within("a window's columns", [patterns.shapes.shape[2], episodes.shape[2]], columns, columns)
            expect_within("a window's length", [patterns.shapes.shape[1], episodes.shape[1]], 2, self.layout.points)
        return self

    @cached_property
    def _body(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"

    @cached_property
    def id(self) -> str:
        """The start of the checksum."""
        return hashlib.sha256(self._body).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        return f"tercet-library {FORMAT_VERSION} {hashlib.sha256(self._body).hexdigest()}\n".encode() + self._body

    @classmethod
    def from_bytes(cls, data: bytes, label: str = "the library") -> Self:
        """Raises TercetError unless the bytes are a whole library that this version can use."""
        header = _HEADER.match(data)
        if not header:
            raise TercetError(f"{label} is damaged or is not a Tercet library: its first line is wrong")
        if int(header[1]) != FORMAT_VERSION:
            raise TercetError(f"{label} has format {int(header[1])}, and this Tercet reads {FORMAT_VERSION}: upgrade")
        if len(data) > MAX_BYTES:
            raise TercetError(f"{label} is larger than {MAX_BYTES >> 20} MiB")
        body = data[header.end() :].rstrip(b"\r\n") + b"\n"  # git on Windows rewrites line ends
        if hashlib.sha256(body).hexdigest().encode() != header[2]:
            raise TercetError(f"{label} is damaged: its checksum does not match. Copy or mine it again")
        try:
            library = cls.model_validate_json(body)
        except ValidationError as error:
            raise TercetError(f"{label} is damaged: {first_problem(error)}") from None
        vars(library)["_body"] = body  # its id must not depend on how this version would write it
        return library

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(MAX_BYTES + 1), str(path))
        except OSError as error:
            raise TercetError(f"cannot read the library {path}: {error.strerror}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """A reader sees the old file or the new one, never a part."""
        partial = Path(f"{path}.{os.getpid()}.partial")
        try:
            partial.write_bytes(self.to_bytes())
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise TercetError(f"cannot write the library {path}: {error.strerror}") from None
