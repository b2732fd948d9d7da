"""Gene expression programming, against known values and slow twins."""

import ast
import math
import re
from itertools import islice, pairwise

import numpy as np
import pytest
from forecasts import naive_gep as naive
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import ValidationError

from tercet.models.forecasts.gep import (
    FormulaEvaluator,
    autocorrelations,
    classify,
    describe_formulas,
    evolve,
    operators,
)
from tercet.models.forecasts.gep.evolution import generations, training_rows
from tercet.models.forecasts.gep.fitness import Fitness
from tercet.models.forecasts.gep.genes import decode_genes, encode_genes, values_needed
from tercet.models.forecasts.gep.operators import random_state
from tercet.schemas.library.forecasts import Chromosome, Formulas
from tercet.schemas.settings.tasks import Evolution

METHODS = ["swpm", "fwaswpm", "dapm"]
CHOICES = (5, 13)  # every function, the constants, and ten variables
QUICK = Evolution(gep_runs=4, gep_population=30, gep_generations=10)


def wave(count, seed=0):
    values = np.sin(np.arange(count) * 0.55) + 0.05 * np.random.default_rng(seed).normal(size=count)
    return values / values.std()


def random_population(count, seed=0):
    population = np.empty((count, 51), np.uint8)
    operators.mutate(population, 1.0, CHOICES, random_state(seed, 0))
    return population


def chromosome(*genes, weights=(1, 0, 0), intercept=0):
    return Chromosome(
        genes=[gene.ljust(17, "1") for gene in (*genes, "", "")[:3]], weights=weights, intercept=intercept
    )


def formulas(*chromosomes, method="swpm", dimension=8, changes=(-1e300, 1e300)):
    return Formulas(kind="severe", method=method, dimension=dimension, chromosomes=chromosomes, changes=changes)


def random_formulas(method, count, **rest):
    numbers = np.random.default_rng(count).normal(size=(count, 4))
    pairs = zip(random_population(count, count), numbers, strict=True)
    found = [chromosome(*decode_genes(genes), weights=row[:3], intercept=row[3]) for genes, row in pairs]
    return formulas(*found, method=method, **rest)


def after(evolved, *values):
    return FormulaEvaluator(evolved).forecast(np.array([[np.nan] * (13 - len(values)) + list(values)]))[0]


def test_a_gene_is_read_breadth_first():
    evolved = formulas(chromosome("Q*-+abcde"))
    assert after(evolved, *[9] * 6, 6, 3, 1, 5) == 6
    assert describe_formulas(evolved)[-1] == "  1. root((x0 - x1)*(x2 + x3))"


def test_autocorrelations_have_their_known_values():
    assert autocorrelations(np.arange(1.0, 6), 6) == pytest.approx([0.4, -0.1, -0.4, -0.4, 0, 0])
    assert autocorrelations(np.arange(100.0), 14)[-1] == pytest.approx(0.585460546, abs=1e-9)
    assert autocorrelations(np.arange(1.0, 6) * 1e200, 1) == pytest.approx([0.4])
    assert not autocorrelations(np.full(50, 0.1), 3).any()
    assert not autocorrelations(np.full(50, np.nan), 3).any()


def test_a_ramp_is_mild_and_a_sine_severe():
    assert classify(np.arange(100.0)) == ("mild", 12)
    assert classify(np.sin(2 * np.pi * np.arange(200) / 20)) == ("severe", 5)
    assert classify(np.random.default_rng(0).normal(size=2000)) == ("severe", 3)


def test_gaps_do_not_make_a_mild_series_severe():
    ramp = np.where(np.random.default_rng(0).random(1000) < 0.6, np.nan, np.arange(1000.0))
    assert classify(ramp)[0] == "mild"


def test_the_bases_have_their_known_values():
    nothing = chromosome("a", weights=(0, 0, 0))
    assert after(formulas(nothing, method="dapm", dimension=3), 1, 3, 6, 10) == 13
    # The five oldest weights are those of the five-term mean. They sum to 12, and all ten to 143.
    assert after(formulas(nothing, method="fwaswpm"), 1, 2, 3, 4, 5, *[0] * 5) * 143 / 12 == pytest.approx(46 / 12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("runs", [1, 4, 15])
def test_forecasts_equal_the_twins_however_they_are_batched(method, runs):
    evolved = random_formulas(method, runs, changes=(-2, 3))
    windows = np.random.default_rng(1).normal(size=(70, 13))
    windows[::3] = windows[::3].round()  # so that some divisors are zero
    evaluator = FormulaEvaluator(evolved)
    found = evaluator.forecast(windows)
    assert found == pytest.approx([naive.forecast(evolved, window) for window in windows])
    for size in (1, 9):
        pieces = [evaluator.forecast(windows[start : start + size]) for start in range(0, 70, size)]
        assert np.concatenate(pieces).tobytes() == found.tobytes()
    assert evaluator.forecast(windows[:0]).shape == (0,)
    with pytest.raises(ValueError, match="shaped"):
        evaluator.forecast(windows[:, 1:])


@pytest.mark.parametrize(("method", "needed"), [("swpm", 10), ("fwaswpm", 10), ("dapm", 9)])
@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_only_a_needed_value_is_missed(method, needed, missing):
    found = FormulaEvaluator(random_formulas(method, 3)).forecast(np.where(np.eye(13), missing, 1.0))
    assert np.isfinite(found).tolist() == [True] * (13 - needed) + [False] * needed


def test_changes_are_clipped_but_not_levels_and_a_failed_gene_gives_the_last_value():
    square = formulas(chromosome("*aa"), changes=(1, 5))
    assert [after(square, *[last] * 10) for last in (0.5, 2, 1000, 1e6, 1e308)] == [0.5, 4, 1006, 1e6, 1e308]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fitted", [True, False])
def test_fitness_equals_the_twins(method, fitted):
    needed = values_needed(method, 8)
    windows, following = training_rows(wave(55), needed)
    population = random_population(30)
    population[1, :17] = population[1, 17:34]
    population[2, :17] = encode_genes("/aa".ljust(17, "b"))
    errors, coefficients = Fitness(windows, following, method, needed, fitted)(population)
    for genes, error, numbers in zip(map(decode_genes, population), errors, coefficients, strict=True):
        expected, forecasts = naive.fitness(genes, windows, following, method, 8, fitted)
        assert error == pytest.approx(expected, rel=1e-5)
        evolved = formulas(chromosome(*genes, weights=numbers[:3], intercept=numbers[3]), method=method)
        assert FormulaEvaluator(evolved).forecast(windows) == pytest.approx(forecasts, abs=1e-6)
    assert coefficients[2, 0] == (0 if fitted else 1)


@pytest.mark.parametrize(("peak", "fails"), [(0.999e6, False), (1e6, True), (1e200, True)])
def test_a_gene_that_grows_too_large_is_unfit(peak, fails):
    values = wave(60)
    values[30] = peak
    square = encode_genes("".join(chromosome("*aa").genes))[None]
    with np.errstate(over="ignore"):
        errors, _ = Fitness(*training_rows(values, 10), "swpm", 10, True)(square)
    assert np.isposinf(errors[0]) == fails
    assert not np.isnan(errors[0])


def test_the_cache_changes_no_score():
    rows = training_rows(wave(60), 10)
    cached = Fitness(*rows, "swpm", 10, True)
    population = random_population(200)
    state = random_state(0, 1)
    for _ in range(30):
        operators.mutate(population, 0.044, CHOICES, state)
        operators.recombine(population, state)
        errors, _ = cached(population)
    fresh = [Fitness(*rows, "swpm", 10, True)(row[None])[0][0] for row in population]
    assert errors.tolist() == fresh


def inserted(before, source, count, place):
    end = place - place % 17 + 8
    return before[:place] + (before[source : source + count] + before[place:end])[: end - place] + before[end:]


def swapped(one, other, start, stop):
    return one[:start] + other[start:stop] + one[stop:] + other[:start] + one[start:stop] + other[stop:]


def outcomes(name, one, other):
    """Everything that an operator may make of two chromosomes."""
    places = [gene * 17 + place for gene in range(3) for place in range(8)]
    counts = (1, 2, 3)
    return {
        "transpose_sequence": {
            inserted(one, source, count, place) + other
            for source in range(51)
            for count in counts
            for place in places
            if place % 17
        },
        "transpose_root": {one + other}
        | {inserted(one, at, count, at - at % 17) + other for at in places for count in counts if one[at] in "+-*/Q"},
        "transpose_gene": {one[start : start + 17] + one[:start] + one[start + 17 :] + other for start in (17, 34)},
        "cross_at_one_point": {swapped(one, other, cut, 51) for cut in range(1, 51)},
        "cross_at_two_points": {swapped(one, other, start, stop) for stop in range(51) for start in range(1, stop)},
        "cross_genes": {swapped(one, other, start, start + 17) for start in (0, 17, 34)},
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "transpose_sequence",
        "transpose_root",
        "transpose_gene",
        "cross_at_one_point",
        "cross_at_two_points",
        "cross_genes",
    ],
)
def test_an_operator_does_what_its_twin_can_and_keeps_genes_valid(name):
    parents = random_population(2)
    state = random_state(0, 0)
    evolved = set()
    possible = outcomes(name, *("".join(decode_genes(parent)) for parent in parents))
    for _ in range(3 * len(possible) + 200):
        children = parents.copy()
        getattr(operators, name)(*children[: 2 if name.startswith("cross") else 1], state)
        formulas(*(chromosome(*decode_genes(child)) for child in children))
        evolved.add("".join(decode_genes(children)))
    assert evolved <= possible
    assert len(evolved) >= 0.8 * (len(possible) - 1)


def test_mutation_has_its_rate_and_keeps_functions_out_of_tails():
    population = np.full((4000, 51), 255, np.uint8)
    operators.mutate(population, operators.MUTATION, (4, 13), random_state(0, 0))
    genes = population.reshape(-1, 17)
    assert (genes != 255).mean(axis=0) == pytest.approx([0.044] * 17, abs=0.007)
    heads, tails = (part[part != 255] for part in (genes[:, :8], genes[:, 8:]))
    assert (heads < 4).mean() == pytest.approx(0.5, abs=0.03)
    assert set(heads) == {*range(4), *range(5, 18)}
    assert set(tails) == set(range(5, 18))


def test_tournaments_are_of_three():
    parents = np.empty(20_000, np.int64)
    operators.select(np.array([3.0, np.inf, 1.0, 2.0]), random_state(0, 0), parents)
    assert np.bincount(parents) / len(parents) == pytest.approx(np.array([7, 1, 37, 19]) / 64, abs=0.01)


@pytest.mark.parametrize("fitted", [True, False])
def test_the_best_fitness_never_worsens(fitted):
    fitness = Fitness(*training_rows(wave(200), 10), "swpm", 10, fitted)
    best = [fitness(one[None])[0][0] for one in islice(generations(fitness, 20, CHOICES, random_state(0, 0)), 100)]
    assert all(later <= earlier for earlier, later in pairwise(best))
    assert best[-1] < 0.9 * best[0]


@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_evolution_learns_a_chaotic_map(method):
    values = [0.3]
    for _ in range(499):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    values = np.array(values) / np.std(values[:300])
    evolved = evolve(values[:300], Evolution(gep_method=method, gep_runs=5), 0)
    assert (evolved.kind, evolved.method) == ("severe", method.replace("auto", "dapm"))
    errors = FormulaEvaluator(evolved).forecast(sliding_window_view(values[287:-1], 13)) - values[300:]
    assert np.sqrt(np.mean(errors**2)) < 0.4  # a linear model's is about 0.8


def test_a_trend_is_followed_beyond_its_training_range():
    evolved = evolve(np.arange(100) / 30, QUICK, 0)
    assert (evolved.kind, evolved.method) == ("mild", "fwaswpm")
    assert after(evolved, *np.arange(5000, 5013) / 30) == pytest.approx(5013 / 30)


def test_the_settings_choose_the_linking_and_the_root():
    plain = evolve(wave(150), QUICK.model_copy(update={"gep_linking": "sum"}), 0).chromosomes
    assert {(*one.weights, one.intercept) for one in plain} == {(1, 1, 1, 0)}
    assert not any("Q" in gene for one in plain for gene in one.genes)
    rooted = evolve(wave(150), QUICK.model_copy(update={"gep_root": True}), 0).chromosomes
    assert any("Q" in gene for one in rooted for gene in one.genes)


def test_a_run_is_the_same_on_any_rank():
    def only(index):
        return lambda task, count: [task(index)]

    whole = evolve(wave(150), QUICK, 7)
    assert [evolve(wave(150), QUICK, 7, only(index)).chromosomes[0] for index in range(4)] == whole.chromosomes
    assert len(set(whole.chromosomes)) == 4
    assert evolve(wave(150), QUICK, 8) != whole
    assert Formulas.model_validate_json(whole.model_dump_json()) == whole


def test_short_and_broken_histories_give_no_formulas():
    assert evolve(np.empty(0), QUICK, 0) is None
    assert evolve(wave(99), QUICK, 0) is None
    assert evolve(wave(100), QUICK, 0) is not None
    assert evolve(np.where(np.arange(900) % 4, wave(900), np.nan), QUICK, 0) is None


def test_training_takes_the_latest_rows_and_none_across_a_gap():
    values = np.arange(2000.0)
    values[1500] = np.nan
    windows, following = training_rows(values, 4)
    assert following.tolist() == [*range(995, 1500), *range(1505, 2000)]
    assert (windows[:, -4:] == following[:, None] - [4, 3, 2, 1]).all()


@pytest.mark.parametrize("level", [0, -3.3])
def test_a_constant_series_gives_the_last_value(level):
    evolved = evolve(np.full(100, level), QUICK, 0, parallel_map=None)
    assert after(evolved, 7.5) == 7.5
    assert np.isnan(after(evolved, 1, np.nan))
    assert "last value" in describe_formulas(evolved)[0]


@pytest.mark.parametrize(
    "values",
    [np.eye(200)[120] * 14, wave(200) - 50, wave(200) + 1e13, np.where(np.arange(200) % 70, wave(200), np.inf)],
    ids=["one spike", "negative", "far from zero", "infinities"],
)
@pytest.mark.parametrize("method", METHODS)
def test_awkward_series_give_finite_forecasts(values, method):
    evolved = evolve(values, QUICK.model_copy(update={"gep_method": method}), 0)
    assert abs(after(evolved, *values[-13:]) - values[-1]) <= 21


def read(node, names):
    """Evaluates printed text by the rules that are printed with it."""
    match node:
        case ast.BinOp(left, op, right):
            symbol = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}[type(op)]
            return naive.FUNCTIONS[symbol][1](read(left, names), read(right, names))
        case ast.UnaryOp(ast.USub(), operand):
            return -read(operand, names)
        case ast.Call(ast.Name("root"), [argument]):
            return math.sqrt(abs(read(argument, names)))
        case ast.Name(name):
            return names[name]
    return node.value


@pytest.mark.parametrize("method", METHODS)
def test_a_printed_formula_evaluates_to_what_the_kernel_gives(method):
    evolved = random_formulas(method, 60)
    windows = np.random.default_rng(2).integers(-2, 3, (8, 13)).astype(float)  # with many zero divisors
    for one, line in zip(evolved.chromosomes, describe_formulas(evolved, digits=17)[-60:], strict=True):
        tree = ast.parse(re.sub(r"^ *\d+\. ", "", line), mode="eval").body
        for window, expected in zip(
            windows, FormulaEvaluator(formulas(one, method=method)).forecast(windows), strict=True
        ):
            x = window[::-1]
            names = {"F": x[:10] @ naive.FIBONACCI[::-1] / 143, "D": (x[0] - x[8]) / 8}
            for lag in range(10):
                names |= {f"x{lag}": x[lag], f"d{lag}": x[lag] - x[lag + 1], f"e{lag}": x[lag] - names["F"]}
            assert read(tree, names) == pytest.approx(expected, abs=1e-9), line


@pytest.mark.parametrize(
    ("one", "text"),
    [
        (chromosome("+a-bc"), "x0 + x1 - x2"),
        (chromosome("-a-bH"), "x0 - (x1 - 0.5)"),
        (chromosome("*a*bc", "*a/bc", "/*cab", weights=(1, 1, 1)), "x0*x1*x2 + x0*(x1/x2) + x0*x1/x2"),
        (chromosome("a", "b+", "ac", weights=(-2, 0, -0.5), intercept=-1 / 3), "-2.5*x0 - 0.333333"),
        (chromosome("a", weights=(0, 0, 0)), "0"),
    ],
)
def test_nothing_needless_is_printed(one, text):
    assert describe_formulas(formulas(one))[-1] == f"  1. {text}"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: formulas(chromosome("aaaaaaaa+")), "function in its tail"),
        (lambda: formulas(chromosome("k")), "symbol that swpm lacks"),
        (lambda: formulas(chromosome("f"), method="dapm", dimension=3), "symbol that dapm lacks"),
        (lambda: formulas(chromosome("é")), "symbol"),
        (lambda: formulas(chromosome("a" * 18)), "at most 17"),
        (lambda: formulas(chromosome("a", intercept=np.nan)), "finite"),
        (lambda: formulas(dimension=13), "12"),
        (lambda: formulas(changes=(1, 0)), "least change"),
        (lambda: formulas(*[chromosome("a")] * 102), "at most 101"),
    ],
)
def test_formulas_that_would_mislead_a_kernel_are_refused(spoil, cause):
    with pytest.raises(ValidationError, match=cause):
        spoil()
