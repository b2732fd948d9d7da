"""Fits a `PathModel`: the pooled regression, then each series' own stages, then the networks and their ranges."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import PathModel, SeriesComponents, SeriesPathParams, linear_feature_count
from ....schemas.time import Span
from ...bars.grid import Grid, bar_numbers
from ...bars.windows import BarSeries
from ...history import latest, replace_outliers
from ...parallel import Communicator
from .bands import bands_of
from .calibration import calibrate
from .clocks import find_clock, on_clock
from .components import FOLDS, fit_components, pooled_components
from .features import PathFeatures, PathInputs, extract_features
from .network import PathExamples, fit_networks
from .regression import Prior, apply_regression, default_prior, fit_regression
from .residuals import component_table
from .transform import compress, expand, expansion_rate

_MOST_BARS = 80_000
_FEWEST_BARS = 40
"""A shorter series gets the pooled parameters."""

# How many closes each stage reads. They bound the time and the memory, however many series there are.
_REGRESSION_CLOSES = 240_000
_OWN_CLOSES = (240, 30_000)
_MOST_TARGETS = 8_000_000
_NETWORK_ROWS = 300_000
_POOLED_CLOSES = 20_000
_POOLED_SERIES = 100

_NEW_SHARE = 0.08  # of the networks' examples, which read a series as if it were new
_DROPPED_SHARE = 0.15  # of the closes, whose known inputs are hidden
_STRETCHES_A_FOLD = 3


class PathHistory(NamedTuple):
    """One series, to fit on."""

    line: BarSeries
    inputs: np.ndarray
    """(bars, known + covariates), row for row with `line`. NaN where one is missing."""
    targets: Callable[[np.ndarray], np.ndarray]
    """From the ends of some closes, the ends of their targets, as (closes, steps)."""
    season: int = 0
    """A period in bars that the series has shown, if any. The calendar's periods are tried anyway."""
    known_ahead: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """From the ends of closes and their targets, the known inputs as issued by then. By default, those of `inputs`."""


class _Sample(NamedTuple):
    """Closes of one series, each with one step from every band."""

    features: PathFeatures
    chosen: np.ndarray
    targets: np.ndarray
    """(closes, bands, 2), in the features' units, as in `PathExamples.errors`. NaN if the bar is missing."""
    folds: np.ndarray
    weights: np.ndarray
    """(closes, bands): for the regression."""


def fit_paths(
    histories: Mapping[str, PathHistory],
    grid: Grid,
    step: Span,
    steps: int,
    known: int,
    lookback: int,
    seed: int,
    comm: Communicator,
) -> PathModel:
    """Fits one model to at least one series. The first `known` inputs are known in advance."""
    given = list(histories.values())
    # Most closes must have a whole lookback, as those to come will.
    lookback = min(lookback, max(_FEWEST_BARS, *(len(each.line) // 3 for each in given)))
    names = [name for name, each in histories.items() if len(each.line) >= _FEWEST_BARS]
    covariates = given[0].inputs.shape[1] - known
    longest = sorted(given, key=lambda each: -len(each.line))
    lenders = longest[: max(len(names), 1)][:: -(-max(len(names), 1) // _POOLED_SERIES)]
    lenders = [_clean(each, grid) for each in lenders]
    clock = find_clock([each.line for each in lenders], grid)
    fitter = _Fitter(on_clock(grid, clock), step, steps, known, lookback, seed)
    blank = pooled_components(step, lookback, known, np.concatenate([each.inputs[-2000:] for each in lenders]))
    linear = linear_feature_count(covariates)
    prior = default_prior(fitter.bands, sum(len(each.line) for each in lenders), linear)

    comm.progress.stage("fitting the paths of all series together")
    closes = _POOLED_CLOSES // len(lenders)
    new = _join(
        comm.parallel_map(lambda row: fitter.sample_as_new(lenders[row], blank, closes // 4, row), len(lenders))
    )
    pooled = fitter.regress(new, prior)
    if len(names) > 1:
        samples = comm.parallel_map(lambda row: fitter.sample_own(lenders[row], closes, row)[1], len(lenders))
        prior = prior._replace(means=fitter.regress(_join(samples), prior))
        del samples

    own_closes = int(np.clip(_REGRESSION_CLOSES // max(len(names), 1), *_OWN_CLOSES))
    kept_closes = max(_NETWORK_ROWS // (len(fitter.bands.first) * max(len(names), 1)), 1)

    def fit_own(row: int) -> tuple[SeriesComponents, np.ndarray, PathExamples]:
        components, sample = fitter.sample_own(_clean(histories[names[row]], grid), own_closes, row)
        coefficients = fitter.regress(sample, prior)
        examples = fitter.examples(sample, coefficients, components.compression, kept_closes, row)
        return components, coefficients[-1], examples

    comm.progress.stage("fitting each series' paths")
    fitted = comm.parallel_map(fit_own, len(names))
    parts = [examples for _, _, examples in fitted]
    new_closes = int(_NEW_SHARE * sum(len(each.folds) for each in parts)) // len(fitter.bands.first)
    parts.append(fitter.examples(new, pooled, blank.compression, max(new_closes, 100), -1))
    examples = PathExamples(*map(np.concatenate, zip(*parts, strict=True)))

    comm.progress.stage("training the paths' networks")
    networks, held_out = fit_networks(examples, linear, seed, comm)
    widths, stretches = calibrate(examples, held_out, len(fitter.bands.first), len(names))
    return PathModel(
        steps=steps,
        lookback=lookback,
        known=known,
        covariates=covariates,
        clock=clock,
        series={
            name: SeriesPathParams(
                components=components,
                never_negative=histories[name].line.values.min() >= 0,
                coefficients=coefficients,
                stretch=stretch,
            )
            for name, (components, coefficients, _), stretch in zip(names, fitted, stretches, strict=False)
        },
        pooled=SeriesPathParams(components=blank, never_negative=True, coefficients=pooled[-1], stretch=stretches[-1]),
        networks=networks,
        widths=widths,
    )


class _Fitter:
    """The stages of fitting that work on one series."""

    def __init__(self, grid: Grid, step: Span, steps: int, known: int, lookback: int, seed: int) -> None:
        self.bands = bands_of(steps)
        self._grid = grid
        self._step = step
        self._known = known
        self._lookback = lookback
        self._seed = seed
        self._most_closes = _MOST_TARGETS // (steps * (1 + known))

    def sample_own(self, history: PathHistory, count: int, row: int) -> tuple[SeriesComponents, _Sample]:
        """Fits the components, and reads each close under those that its fold had no part in."""
        line = history.line
        rng = np.random.default_rng([self._seed, row, 0])
        folds = self._folds(len(line))
        numbers = bar_numbers(self._grid, line.ends_us - 1)
        components = fit_components(
            line.values,
            line.ends_us,
            numbers,
            history.inputs,
            folds,
            self._known,
            self._step,
            history.season,
            self._lookback,
        )
        closes = _draw_closes(line, min(self._lookback, len(line)) // 4, min(count, self._most_closes), rng)
        lookbacks = np.full(len(closes), self._lookback)
        return components[-1], self._sample(history, components, closes, lookbacks, rng)

    def sample_as_new(self, history: PathHistory, blank: SeriesComponents, count: int, row: int) -> _Sample:
        """Reads closes with no components, and half of them as if the series had only just begun."""
        rng = np.random.default_rng([self._seed, row, 1])
        closes = _draw_closes(history.line, 0, min(count, self._most_closes), rng)
        lookbacks = np.minimum(self._lookback ** rng.uniform(0.1, 1.9, len(closes)), self._lookback).astype(np.int64)
        return self._sample(history, [blank] * FOLDS, closes, np.maximum(lookbacks, 1), rng)

    def regress(self, sample: _Sample, prior: Prior) -> np.ndarray:
        if not len(sample.folds):
            return prior.means
        features = sample.features.values[..., : prior.means.shape[2]]
        return fit_regression(features, np.nan_to_num(sample.targets[..., 1]), sample.folds, sample.weights, prior)

    def examples(
        self, sample: _Sample, coefficients: np.ndarray, compression: float, count: int, series: int
    ) -> PathExamples:
        """The regression's held-out errors at up to `count` closes."""
        kept = np.random.default_rng([self._seed, series + 1, 2]).permutation(len(sample.folds))[:count]
        features = sample.features.values[kept]
        starts = np.empty(features.shape[:2])
        folds = sample.folds[kept]
        apply_regression(features, coefficients.astype(np.float32), folds, self.bands, sample.chosen[kept], starts)
        errors = (sample.targets[kept] - starts[..., None]).astype(np.float32)
        if compression:
            # The mean of compressed values is not the compressed mean, so its errors are measured after expanding.
            scales = sample.features.scale[kept]
            centres = sample.features.base[kept] + scales * starts
            misses = expand(centres + scales * errors[..., 1], compression) - expand(centres, compression)
            errors[..., 1] = misses / (scales * expansion_rate(centres, compression))
        closes, bands = np.nonzero(np.isfinite(errors[..., 0]))
        return PathExamples(
            features[closes, bands], errors[closes, bands], folds[closes], bands, np.full(len(bands), series)
        )

    def _folds(self, bars: int) -> np.ndarray:
        """Stretches of time, dealt out in turn. They are long beside a path, so that few paths reach into another."""
        stretches = FOLDS * int(np.clip(bars // (FOLDS * 10 * len(self.bands.share)), 1, _STRETCHES_A_FOLD))
        return np.arange(bars) * stretches // bars % FOLDS

    def _sample(
        self,
        history: PathHistory,
        components: list[SeriesComponents],
        closes: np.ndarray,
        lookbacks: np.ndarray,
        rng: np.random.Generator,
    ) -> _Sample:
        line = history.line
        times_us = line.ends_us[closes]
        targets_us = history.targets(times_us)
        if history.known_ahead:
            known = np.array(history.known_ahead(times_us, targets_us), float)
        elif self._known:
            known = _values_at(targets_us, line, history.inputs[:, : self._known])
        else:
            known = np.empty((*targets_us.shape, 0))
        is_dropped = _drop_known(known, rng)

        chosen = self.bands.first + rng.integers(self.bands.size, size=(len(closes), len(self.bands.size)))
        folds = self._folds(len(line))[np.minimum(closes + (len(self.bands.share) + 1) // 2, len(line) - 1)]
        given = PathInputs(line, history.inputs, closes, targets_us, known)
        features = extract_features(
            given, self._grid, component_table(components), folds, lookbacks, self.bands, chosen
        )

        actual = _values_at(np.take_along_axis(targets_us, chosen, axis=1), line, line.values)
        compression = components[0].compression
        targets = (compress(actual, compression) - features.base) / features.scale
        # Ties are broken, so that a quantile can say "exactly 0": rounding and the floor bring it back.
        draws = rng.random(actual.shape)
        below_floor = features.is_non_negative[:, None] & (actual == 0)
        spread = (compress(actual + draws - 0.5, compression) - features.base) / features.scale
        untied = np.where(features.is_whole[:, None], spread, targets - draws * below_floor)
        weights = (np.isfinite(targets) & ~is_dropped[:, None]).astype(np.float32)
        return _Sample(features, chosen, np.stack([untied, targets], axis=2).clip(-1e6, 1e6), folds, weights)


def _clean(history: PathHistory, grid: Grid) -> PathHistory:
    """The latest bars, without wild values."""
    line = replace_outliers(latest(history.line, _MOST_BARS), grid)
    return history._replace(line=line, inputs=history.inputs[len(history.line) - len(line) :])


def _draw_closes(line: BarSeries, fewest_before: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` places. If they must be fewer than the bars, later ones are likelier."""
    places = np.arange(min(fewest_before, len(line) - 1), len(line) - 1)
    if len(places) <= count:
        return places
    keys = rng.exponential(size=len(places)) / np.linspace(0.3, 1, len(places))
    return np.sort(places[np.argpartition(keys, count)[:count]])


def _values_at(ends_us: np.ndarray, line: BarSeries, values: np.ndarray) -> np.ndarray:
    """The rows of `values` for the bars with these ends. NaN where the line has no such bar."""
    places = np.minimum(np.searchsorted(line.ends_us, ends_us), len(line) - 1)
    found = values[places]
    found[line.ends_us[places] != ends_us] = np.nan
    return found


def _drop_known(known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hides known inputs of some closes, from some step on, so that the networks learn what their loss costs.

    Returns which closes those are.
    """
    closes, steps, count = known.shape
    if not count:
        return np.zeros(closes, bool)
    is_dropped: np.ndarray = np.less(rng.random(closes), _DROPPED_SHARE)
    which = (rng.random((closes, 1, count)) < 0.5) | (rng.random((closes, 1, 1)) < 0.5)
    later = np.arange(steps)[:, None] >= rng.integers(-2 * steps, steps, (closes, 1, 1))
    known[is_dropped[:, None, None] & which & later] = np.nan
    return is_dropped


def _join(samples: list[_Sample]) -> _Sample:
    features, chosen, targets, folds, weights = zip(*samples, strict=True)
    return _Sample(
        PathFeatures(*map(np.concatenate, zip(*features, strict=True))),
        np.concatenate(chosen),
        np.concatenate(targets),
        np.concatenate(folds),
        np.concatenate(weights),
    )
