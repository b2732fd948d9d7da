"""How forecasting formulas are evolved."""

from typing import Literal

from pydantic import Field

from .group import Group

Method = Literal["swpm", "fwaswpm", "dapm"]
MOST_RUNS = 101


class Evolution(Group):
    gep_method: Literal["auto", Method] = "auto"
    """What formulas are made of: values (`swpm`), their distances from a Fibonacci-weighted mean (`fwaswpm`), or
    their differences (`dapm`). `auto` takes `fwaswpm` for a mild series and `dapm` for a severe one."""
    gep_runs: int = Field(15, ge=1, le=MOST_RUNS)
    """Independent runs of evolution. Each gives a formula, and the forecast is their median."""
    gep_population: int = Field(100, ge=4, le=2000)
    """Chromosomes in each run."""
    gep_generations: int = Field(100, ge=1, le=2000)
    """Generations in each run."""
    gep_linking: Literal["fitted", "sum"] = "fitted"
    """`fitted` weighs a chromosome's genes by least squares. `sum` adds them."""
    gep_root: bool = False
    """Whether formulas may take the square root of a magnitude."""
