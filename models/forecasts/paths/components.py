"""Fits what the calendar and the known inputs explain of one series: a profile, a yearly cycle, and effects.

Each is fitted once on all the bars, and once without each fold. The later stages learn from the second kind, or they
would trust the components further than new bars will bear out.
"""

import numpy as np

from ....schemas.library.paths import ANNUAL_HARMONICS, EFFECT_KNOTS, EFFECT_PHASES, SeriesComponents
from ....schemas.time import DAY_US, MONTH_US, WEEK_US, YEAR_US, Span
from .effects import WILD_INPUT, fill_known, running_mean
from .transform import choose_compression, compress

FOLDS = 5

_MOST_SLOTS = 2016
_NOISE_MARGIN = 2.0
_OUTLIER = 2.0  # in mean absolute errors
_FEWEST_YEARS = 1.0
_FEWEST_MEASURED = 6  # an input with fewer distinct values is a flag or a class, and none of them is wild
_INTERACTION_PENALTY = 20.0


def choose_periods(step: Span, season: int, lookback: int) -> tuple[tuple[int, int], int]:
    """The shorter and the longer season, and the period of the profile. `season` is one that the series showed.

    >>> choose_periods(Span.parse("1h"), 0, 696), choose_periods(Span.parse("1d"), 0, 400)
    (((24, 168), 168), ((7, 364), 7))
    """
    spans = (DAY_US, WEEK_US) if step.us < DAY_US else (WEEK_US, 52 * WEEK_US) if step.us < WEEK_US else (YEAR_US,)
    calendar = [bars for span in spans if (bars := round(span / step.us)) >= 2]
    shorter, longer = [*calendar, 0, 0][:2]
    profile = (longer if step.us < DAY_US else 0) or shorter or 1
    if season > 1 and season not in calendar and (profile % season or shorter > lookback / 2):
        return (shorter, season), season if profile % season else profile
    return (shorter, longer), profile


def pooled_components(step: Span, lookback: int, known: int, inputs: np.ndarray) -> SeriesComponents:
    """Components that explain nothing, for a series that has none of its own."""
    centres, scales = _input_ranges(inputs)
    return SeriesComponents(
        compression=0,
        unit=0,
        level=None,
        periods=choose_periods(step, 0, lookback)[0],
        profile_period=1,
        profile=np.zeros(1),
        annual=np.zeros((ANNUAL_HARMONICS, 2)),
        input_centres=centres.tolist(),
        input_scales=scales.tolist(),
        effects=np.zeros((known, 2, EFFECT_PHASES, EFFECT_KNOTS)),
    )


def fit_components(
    values: np.ndarray,
    ends_us: np.ndarray,
    numbers: np.ndarray,
    inputs: np.ndarray,
    folds: np.ndarray,
    known: int,
    step: Span,
    season: int,
    lookback: int,
) -> list[SeriesComponents]:
    """The components without each fold, and last those of all the bars."""
    periods, period = choose_periods(step, season, lookback)
    compression = choose_compression(values, period)
    values = compress(values, compression)
    middle = float(np.median(values))
    unit = float(np.abs(values - middle).mean()) or abs(middle) or 1.0
    scaled = (values - middle) / unit
    slot_count = min(period, _MOST_SLOTS)
    slots = (2 * (numbers % period) + 1) * slot_count // (2 * period)
    # A whole number of cycles, counted in the bars that a cycle really has.
    bars_a_cycle = max(round(np.count_nonzero(np.bincount(slots)) * period / slot_count), 1)
    width = min(bars_a_cycle * max(28 // bars_a_cycle, 1), len(values))

    centres, scales = _input_ranges(inputs)
    standard = ((inputs - centres) / scales)[:, :known]
    standard[np.abs(standard) > WILD_INPUT] = np.nan
    effects, explained = _fit_effects(scaled, standard, numbers, slots, folds, periods[0] or 1, width)
    rest = scaled - explained
    trend = _centred_mean(rest, width)
    profiles = _fit_profiles(rest - trend, slots, slot_count, folds)
    annuals, levels = _fit_annual(rest - profiles[-1][slots], ends_us, folds, step)
    return [
        SeriesComponents(
            compression=compression,
            unit=unit,
            level=None if np.isnan(level) else middle + unit * level,
            periods=periods,
            profile_period=period,
            profile=profile,
            annual=annual,
            input_centres=centres.tolist(),
            input_scales=scales.tolist(),
            effects=effect,
        )
        for profile, annual, level, effect in zip(profiles, annuals, levels, effects, strict=True)
    ]


def without_each_fold(sums: np.ndarray) -> np.ndarray:
    """From a sum over each fold, the sum without each fold, and last the sum over all."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total - sums, total])


def _input_ranges(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half the width of each column's range, outliers apart unless they are all that varies."""
    centres = np.zeros(inputs.shape[1])
    scales = np.ones(inputs.shape[1])
    for index, column in enumerate(inputs.T):
        if len(seen := column[np.isfinite(column)]):
            seen = _without_codes(seen)
            low, high = np.quantile(seen, (0.002, 0.998), method="nearest")
            if low == high:
                low = seen.min()
                high = seen.max()
            centres[index] = (low + high) / 2
            scales[index] = (high - low) / 2 or abs(high) or 1
    return centres, scales


def _without_codes(values: np.ndarray) -> np.ndarray:
    """Drops the values that a gap, much wider than the range of the rest, parts from the rest.

    >>> _without_codes(np.array([12.0, -999, 15, 14, -999, 11, 13, 9999])).tolist()
    [12.0, 15.0, 14.0, 11.0, 13.0]
    """
    distinct = np.unique(values)
    if len(distinct) < _FEWEST_MEASURED:
        return values
    low = len(distinct) // 4
    high = len(distinct) - 1 - low
    while True:  # grows the middle half of the distinct values outwards, which a code's many repeats do not sway
        reach = (WILD_INPUT - 1) / 2 * (distinct[high] - distinct[low])
        lower = int(np.searchsorted(distinct, distinct[low] - reach))
        higher = int(np.searchsorted(distinct, distinct[high] + reach, side="right")) - 1
        if (lower, higher) == (low, high):
            return values[(values >= distinct[low]) & (values <= distinct[high])]
        low, high = lower, higher


def _centred_mean(values: np.ndarray, width: int) -> np.ndarray:
    """The mean of the `width` rows around each. Near the ends it is that of the first or the last so many."""
    sums = np.cumsum(np.concatenate([np.zeros_like(values[:1]), values]), axis=0)
    firsts = np.clip(np.arange(len(values)) - width // 2, 0, len(values) - width)
    return (sums[firsts + width] - sums[firsts]) / width


def _fit_profiles(values: np.ndarray, slots: np.ndarray, count: int, folds: np.ndarray) -> np.ndarray:
    """Slot means, under a Wiener filter: each frequency is kept as far as it stands above the noise.

    So a short history keeps its daily shape and drops a doubtful weekly one, and noise has no profile.
    """
    cells = folds * count + slots
    seen = without_each_fold(np.bincount(cells, minlength=FOLDS * count).reshape(FOLDS, count))
    usual = (np.bincount(slots, values, count) / np.maximum(seen[-1], 1))[slots]
    errors = values - usual
    spread = (np.bincount(slots, np.abs(errors), count) + 4 * np.abs(errors).mean()) / (seen[-1] + 4)
    limits = _OUTLIER * spread[slots]
    for _ in range(2):  # Huber's mean, as holidays and outages pull a plain one
        clipped = usual + (values - usual).clip(-limits, limits)
        usual = (np.bincount(slots, clipped, count) / np.maximum(seen[-1], 1))[slots]
    sums = without_each_fold(np.bincount(cells, clipped, FOLDS * count).reshape(FOLDS, count))
    spectra = np.fft.rfft(sums / np.maximum(seen, 1))

    # The jackknife's variance, which few folds give too roughly for one frequency alone.
    noise = np.square(np.abs(spectra[:-1] - spectra[-1])).sum(axis=0) * (FOLDS - 1) / FOLDS
    noise = (noise + _centred_mean(noise, min(7, len(noise)))) / 2
    gains = np.maximum(1 - _NOISE_MARGIN * noise / (np.square(np.abs(spectra)) + 1e-30), 0)
    return np.fft.irfft(spectra * gains, count)


def _fit_annual(
    values: np.ndarray, ends_us: np.ndarray, folds: np.ndarray, step: Span
) -> tuple[np.ndarray, np.ndarray]:
    """The yearly cycle if one shows, and the level if the series keeps returning to one, which is otherwise NaN."""
    annuals = np.zeros((FOLDS + 1, ANNUAL_HARMONICS, 2))
    years = (ends_us[-1] - ends_us[0]) / YEAR_US
    if years >= _FEWEST_YEARS and step.us < 0.9 * MONTH_US:
        every = max(len(values) // 2000, 1)
        sample = _centred_mean(values, every)[::every]
        times = ends_us[::every] / YEAR_US
        angles = 2 * np.pi * times[:, None] * np.arange(1, ANNUAL_HARMONICS + 1)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(times), -1)
        # A trend of a degree for every two years cannot take the cycle's place.
        trend = np.polynomial.legendre.legvander(2 * (times - times[0]) / years - 1, min(int(years / 2), 8))
        design = np.column_stack([waves, trend])
        penalty = np.r_[np.repeat(np.arange(ANNUAL_HARMONICS) ** 2, 2) * 0.15 / years, np.zeros(trend.shape[1])]
        weights = _ridge_by_fold(design, sample, folds[::every], penalty * len(sample) + 1e-3)
        errors = sample - np.einsum("ij,ij->i", design, weights[folds[::every]])
        plain = sample - trend @ np.linalg.lstsq(trend, sample)[0]
        # Within a single year, a random walk too may look like a cycle.
        if np.square(errors).sum() < np.interp(years, (1, 1.5), (0.5, 1)) * np.square(plain).sum():
            annuals = weights[:, : waves.shape[1]].reshape(annuals.shape)
            values = values - np.repeat(waves @ annuals[-1].ravel(), every)[: len(values)]
    stretches = np.array([each.mean() for each in np.array_split(values, 2 * FOLDS)])
    if stretches.var() > 0.15 * values.var():
        return annuals, np.full(FOLDS + 1, np.nan)
    counts = without_each_fold(np.bincount(folds, minlength=FOLDS))
    return annuals, without_each_fold(np.bincount(folds, values, FOLDS)) / np.maximum(counts, 1)


def _ridge_by_fold(design: np.ndarray, targets: np.ndarray, folds: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """The coefficients without each fold, and last those of all the rows. `penalty` is a vector or a matrix."""
    joined = np.column_stack([design, targets])
    grams = without_each_fold(np.array([(rows := joined[folds == fold]).T @ rows for fold in range(FOLDS)], float))
    penalty = np.diag(penalty) if penalty.ndim == 1 else penalty
    return np.linalg.solve(grams[:, :-1, :-1] + penalty, grams[:, :-1, -1:])[..., 0]


def _fit_effects(
    values: np.ndarray,
    known: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    folds: np.ndarray,
    period: int,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A piecewise linear effect of each known input and of its running mean, which varies over the shorter season.

    Returns the tables, and what the last of them explains. The trend and the slot means are taken out of both sides
    first, so that an input gets no credit for what they would explain anyway.
    """
    count = known.shape[1]
    tables = np.zeros((FOLDS + 1, count, 2, EFFECT_PHASES, EFFECT_KNOTS))
    if not count:
        return tables, np.zeros(len(values))
    phases = (2 * (numbers % period) + 1) * EFFECT_PHASES // (2 * period)
    angles = 2 * np.pi * np.arange(EFFECT_PHASES) / EFFECT_PHASES
    harmonics = 0 if period == 1 or count > 6 else 3
    waves = [np.ones(EFFECT_PHASES)] + [wave(k * angles) for k in range(1, harmonics + 1) for wave in (np.sin, np.cos)]
    knots = np.linspace(-1, 1, EFFECT_KNOTS)
    # A line, and a bend at each inner knot.
    shapes = np.array([knots] + [np.maximum((knots - knot) * (np.sign(knot) or 1), 0) for knot in knots[1:-1]])

    columns = []
    terms = []
    penalty = []
    for index in range(count):
        filled = known[:, index].copy()
        fill_known(filled, period)
        means = np.empty_like(filled)
        running_mean(filled, means)
        is_binary = len(np.unique(filled[:: max(len(filled) // 500, 1)])) <= 2
        for form, series in enumerate((filled, means)):
            for bend, shape in enumerate(shapes[: 1 if is_binary else None]):
                curve = np.interp(series, knots, shape)
                curve -= (mean := curve.mean())
                for order, wave in enumerate(waves[: 3 if form else None]):
                    columns.append((curve * wave[phases]).astype(np.float32))
                    terms.append((index, form, np.outer(wave, shape - mean)))
                    penalty.append((1 + _INTERACTION_PENALTY * (order > 0) / 4) * (0.5 if bend else 0.1))
    design = np.column_stack(columns)

    joined = np.column_stack([design, values])
    joined -= _centred_mean(joined, min(2 * width, len(values)))
    # With too few weeks for the profile's slots, the day's still go, or a holiday would get the credit for them.
    for cells in (slots, numbers % period):
        rows = np.argsort(cells, kind="stable")
        _, firsts, inverse, counts = np.unique(cells[rows], return_index=True, return_inverse=True, return_counts=True)
        if counts.mean() >= 3:
            joined[rows] -= (np.add.reduceat(joined[rows], firsts) / counts[:, None])[inverse]
            break
    rows = np.flatnonzero(np.isfinite(known).any(axis=1))
    weights = _ridge_by_fold(joined[rows, :-1], joined[rows, -1], folds[rows], np.array(penalty))
    for (index, form, table), weight in zip(terms, weights.T, strict=True):
        tables[:, index, form] += weight[:, None, None] * table
    return tables, design @ weights[-1]
