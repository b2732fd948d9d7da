"""Fits a classifier to the labelled stretches of a history."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from ...models.regimes.cutting import Cut, Cutter
from ...models.regimes.fitting import fit_sample
from ...models.regimes.folds import blocked_folds
from ...models.regimes.sampling import sample_of
from ...models.regimes.windows import Windows
from ...models.statistics import independent_count
from ...schemas.errors import TercetError
from ...schemas.library.regimes import RegimeModel
from ...schemas.settings import Layout, Regimes
from ..history import History
from ..job import Job
from ..team import Team
from ..trails import trails_of
from .labels import Timeline
from .summary import why_silent


def fit_regimes(history: History, job: Job, team: Team) -> RegimeModel:
    return fit_history(history, job.layout, job.regimes, job.mining.seed, team)


def fit_history(history: History, layout: Layout, settings: Regimes, seed: int, team: Team) -> RegimeModel:
    """The history is walked twice, to list its windows and to fetch the chosen ones, so they are never all held."""
    every, step, versus = settings.regime_every, layout.layers.step, settings.regime_versus
    if every and not (every.us and every.is_tiled_by(step)):
        raise TercetError(f"--regime-every {every} must be a whole number of bars ({step})")
    timeline, cutter = Timeline(history.events, versus), Cutter(layout, every, settings.regime_gaps)
    if not timeline:
        raise TercetError("regimes need labels: name their column with --label, or send events such as label:busy")

    def cuts() -> Iterator[tuple[np.ndarray, Cut]]:
        for rows, trails in trails_of(history, layout, settings.trail):
            cut = cutter.cut(trails)
            yield rows[cut.rows], cut

    team.progress.stage("regimes: cutting windows")
    silent, listed = Counter[str](), [np.empty((3, 0), np.int64)]
    for rows, cut in cuts():
        silent += cut.silent
        listed.append(np.stack([rows, cut.starts_us, cut.ends_us]))
    series, starts_us, ends_us = np.hstack(listed)
    labels = timeline.of_windows(np.array(list(history.series))[series], ends_us, layout, every)
    usable = np.flatnonzero(labels != "")
    if not len(usable):
        raise TercetError(f"no window can be learnt from: {why_silent(silent + Counter(unlabelled=len(labels)))}")
    check_versus(labels, versus)

    sample = sample_of(labels[usable].tolist(), settings.trail, 1 + len(layout.channels), settings.regime_samples, seed)
    chosen, fetched, first = usable[sample.rows], [], 0
    for _, cut in cuts():
        fetched.append(cut.values[chosen[(first <= chosen) & (chosen < first + len(cut.rows))] - first])
        first += len(cut.rows)
    windows, starts_us, ends_us = Windows.stacked(np.concatenate(fetched)), starts_us[chosen], ends_us[chosen]
    folds, worth = blocked_folds(starts_us, ends_us), _worth(series[chosen], starts_us, ends_us, sample.classes)
    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        classifier = fit_sample(
            windows, sample, folds, worth, settings.regime_members, seed, team.spread, team.progress.stage
        )
    return RegimeModel(classifier=classifier, every=every, gaps=settings.regime_gaps)


def check_versus(labels: np.ndarray | list[str], versus: str | None) -> None:
    if versus and versus not in labels:
        raise TercetError(f"--regime-versus: no window is labelled {versus!r}")


def _worth(series: np.ndarray, starts_us: np.ndarray, ends_us: np.ndarray, classes: np.ndarray) -> float:
    """The share of the windows that count as independent. Those in one run of a label are alike even when apart."""
    order, by_series = np.argsort(starts_us, kind="stable"), np.lexsort((ends_us, series))
    runs = 1 + np.count_nonzero(np.diff(classes[by_series]) | np.diff(series[by_series]))
    return min(independent_count(starts_us[order], ends_us[order]), 20 + 2 * int(runs)) / len(classes)
