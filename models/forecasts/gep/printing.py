"""Prints evolved formulas in infix notation."""

from collections import defaultdict
from enum import IntEnum

from ....schemas.library.forecasts import CONSTANTS, FUNCTIONS, SLIDING_WINDOW, VARIABLES, Chromosome, Formulas
from .formulas import allowed_changes
from .simd import SMALLEST_DIVISOR

_KINDS = {"mild": "mild (slow to forget its level)", "severe": "severe (quick to forget its level)"}


class _Precedence(IntEnum):
    """How tightly a term binds, which decides where it needs brackets."""

    SUM = 0
    QUOTIENT = 1
    """A product with a division in it. Division by zero gives 1, so a * (b / c) is not a * b / c."""
    PRODUCT = 2
    ATOM = 3


_Term = tuple[str, _Precedence]


def describe_formulas(formulas: Formulas, digits: int = 6) -> list[str]:
    """The class, the method, what the symbols mean, and each run's formula."""
    if not formulas.chromosomes:
        return ["The series was constant, so the forecast is its last value."]
    names, base, meaning = _vocabulary(formulas)
    least, greatest = allowed_changes(formulas)
    runs = [_formula(chromosome, names, base, digits) for chromosome in formulas.chromosomes]
    return [
        f"The series is {_KINDS[formulas.kind]}, and the method is {formulas.method.upper()}.",
        "x0 is the last value, x1 the one before, and so on, each divided by the series' standard deviation.",
        *meaning,
        f"Dividing by {SMALLEST_DIVISOR:g} or less in size gives 1."
        + (" root(x) is the square root of the size of x." if any("root" in run for run in runs) else ""),
        f"The forecast is the median of these, each kept between x0 {_signed(least, 3)} and x0 {_signed(greatest, 3)}:",
        *(f"{number:>3}. {run}" for number, run in enumerate(runs, 1)),
    ]


def _vocabulary(formulas: Formulas) -> tuple[list[str], str, list[str]]:
    """The names of the variables, the base, and what they mean."""
    if formulas.method == "dapm":
        differences = [f"d{lag}" for lag in range(formulas.dimension)]
        meaning = f"d0 is x0 - x1, d1 is x1 - x2, and so on. D is the mean of d0 to {differences[-1]}."
        return [*differences, "D", "x0"], "x0 + D", [meaning]
    if formulas.method == "fwaswpm":
        meaning = "F is the mean of x0 to x9, weighted 55, 34, 21, ..., 1, 1. e0 is x0 - F, e1 is x1 - F, and so on."
        return [*(f"e{lag}" for lag in range(SLIDING_WINDOW)), "F"], "F", [meaning]
    return [f"x{lag}" for lag in range(SLIDING_WINDOW)], "", []


def _formula(chromosome: Chromosome, names: list[str], base: str, digits: int) -> str:
    weights: dict[_Term, float] = defaultdict(float)
    for gene, weight in zip(chromosome.genes, chromosome.weights, strict=True):
        weights[_infix(gene, names)] += weight
    parts = [base] if base else []
    for term, weight in weights.items():
        if weight == 1:
            parts.append(f"+ {term[0]}")
        elif weight:
            parts.append(_joined("*", (_signed(weight, digits), _Precedence.ATOM), term)[0])
    if chromosome.intercept or not parts:
        parts.append(_signed(chromosome.intercept, digits))
    text = " ".join(parts).removeprefix("+ ")
    return "-" + text[2:] if text.startswith("- ") else text


def _signed(number: float, digits: int) -> str:
    return f"{'-' if number < 0 else '+'} {abs(number):.{digits}g}"


def _infix(gene: str, names: list[str], position: int = 0) -> _Term:
    symbol = gene[position]
    if symbol not in FUNCTIONS:
        return f"{CONSTANTS[symbol]:g}" if symbol in CONSTANTS else names[VARIABLES.index(symbol)], _Precedence.ATOM
    first = 1 + sum(1 if earlier == "Q" else 2 for earlier in gene[:position] if earlier in FUNCTIONS)
    if symbol == "Q":
        return f"root({_infix(gene, names, first)[0]})", _Precedence.ATOM
    return _joined(symbol, _infix(gene, names, first), _infix(gene, names, first + 1))


def _joined(symbol: str, left: _Term, right: _Term) -> _Term:
    def bracketed(term: _Term, least: _Precedence) -> str:
        return term[0] if term[1] >= least else f"({term[0]})"

    if symbol in "+-":
        return (
            f"{left[0]} {symbol} {bracketed(right, _Precedence.QUOTIENT) if symbol == '-' else right[0]}",
            _Precedence.SUM,
        )
    after = bracketed(right, _Precedence.ATOM if symbol == "/" else _Precedence.PRODUCT)
    divides = symbol == "/" or left[1] == _Precedence.QUOTIENT
    return (
        f"{bracketed(left, _Precedence.QUOTIENT)}{symbol}{after}",
        _Precedence.QUOTIENT if divides else _Precedence.PRODUCT,
    )
