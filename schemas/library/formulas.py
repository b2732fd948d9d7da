"""Evolved forecasting formulas, as symbols and numbers."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..settings.evolution import MOST_RUNS, Method
from .model import Part

FUNCTIONS = "+-*/Q"
"""Q is the square root of a magnitude."""
CONSTANTS = {"H": 0.5, "1": 1.0, "2": 2.0}
VARIABLES = "abcdefghijklmn"
ALPHABET = FUNCTIONS + "".join(CONSTANTS) + VARIABLES

GENES = 3
HEAD = 8
GENE_LENGTH = 2 * HEAD + 1
"""A head, and a tail with enough terminals for any head."""

SLIDING_WINDOW = 10
FEWEST_DIFFERENCES, MOST_DIFFERENCES = 3, 12

Kind = Literal["mild", "severe"]
Gene = Annotated[str, Field(min_length=GENE_LENGTH, max_length=GENE_LENGTH)]


def variable_count(method: Method, dimension: int) -> int:
    return {"swpm": SLIDING_WINDOW, "fwaswpm": SLIDING_WINDOW + 1, "dapm": dimension + 2}[method]


class Chromosome(Part):
    """The best of one run. It forecasts the method's base, plus the intercept, plus the weighted genes."""

    genes: tuple[Gene, Gene, Gene]
    """Each is a tree, written breadth first. `H` is a half, and the small letters are the method's variables."""
    weights: tuple[float, float, float]
    intercept: float


class Formulas(Part):
    """For a series that has been divided by its standard deviation."""

    kind: Kind
    method: Method
    dimension: int = Field(ge=FEWEST_DIFFERENCES, le=MOST_DIFFERENCES)
    """n: how many differences DAPM takes."""
    chromosomes: list[Chromosome] = Field(max_length=MOST_RUNS)
    """There are none for a constant series, whose forecast is its last value."""
    changes: tuple[float, float]
    """The least and the greatest change from one training bar to the next."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.changes[0] > self.changes[1]:
            raise ValueError("the least change must come before the greatest")
        terminals = {*CONSTANTS, *VARIABLES[: variable_count(self.method, self.dimension)]}
        for chromosome in self.chromosomes:
            for gene in chromosome.genes:
                if not set(gene) <= {*FUNCTIONS, *terminals}:
                    raise ValueError(f"gene {gene!r} holds a symbol that {self.method} lacks")
                if not set(gene[HEAD:]) <= terminals:
                    raise ValueError(f"gene {gene!r} holds a function in its tail")
        return self
