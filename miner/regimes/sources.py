"""Fits and classifies what a user names: files of windows, or series with a label column."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...models.regimes import Labeller, RegimeCompanion, fit_classifier
from ...models.regimes.windows import Windows
from ...schemas.errors import TercetError
from ...schemas.library.regime_file import FittedSeries, RegimeFile
from ...schemas.library.regimes import Classifier
from ...schemas.settings import Columns, Extras, Layout, Mining, Options, Regimes
from ...schemas.settings.options import flag
from ...schemas.times import parse_time
from ..files.labels import has_column
from ..files.windows import Known, holds_windows, read_windows
from ..history import History
from ..team import Team
from ..trails import run_companion
from .defaults import missing_settings
from .fitting import check_versus, fit_history
from .labels import Timeline, against, read_labels
from .summary import why_silent


class Classified(NamedTuple):
    records: list[dict[str, Any]]
    truth: list[str]
    """For each record, the source's own label. Empty where it has none."""
    silent: Counter[str]
    """Closes of a series that got no record, by reason."""


def fit_sources(sources: Sequence[Any], step: str | None, until: Any, options: Options, team: Team) -> RegimeFile:
    encoding = options.get(Columns).encoding
    if holds_windows(sources, encoding) and not (step and "label" in options.given):
        if until:
            raise TercetError("--until is for a series: these windows have no times")
        return fit_windows(*read_windows(sources, encoding), options, team)

    found = missing_settings(sources, step, options)
    if found:
        team.progress.stage("going by the file: " + " ".join(f"{flag(name)} {value}" for name, value in found.items()))
    step = found.pop("step", step)
    options = Options(found | options.given)
    settings, columns, mining = options.get(Regimes), options.get(Columns), options.get(Mining)
    layout = Layout.of_step(step, options, settings.trail)
    history = team.share(lambda: _read(sources, layout, columns, mining.serves, settings.label))
    if until:
        history = history.until(parse_time(until, layout.timezone))
    model = fit_history(history, layout, settings, mining.seed, team)
    fitted = FittedSeries(model=model, layout=layout, columns=columns, label=str(settings.label), serves=mining.serves)
    return RegimeFile(fitted=fitted, versus=settings.regime_versus)


def fit_windows(windows: Any, labels: Iterable[Any], options: Options, team: Team) -> RegimeFile:
    settings, seed = options.get(Regimes), options.get(Mining).seed
    texts = [against(str(label), settings.regime_versus) for label in labels]
    check_versus(texts, settings.regime_versus)
    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        classifier = fit_classifier(windows, texts, settings, seed, team.spread, team.progress.stage)
    return RegimeFile(fitted=classifier, versus=settings.regime_versus)


def classify_sources(sources: Sequence[Any], file: RegimeFile, since: Any, options: Options) -> Classified:
    fitted, encoding = file.fitted, options.get(Columns).encoding
    if isinstance(fitted, FittedSeries):
        return _classify_series(sources, fitted, file.versus, since, options)
    if since:
        raise TercetError("--from is for a series, and the model was fitted on windows that have no times")
    windows, labels = read_windows(sources, encoding, Known(fitted.labels, fitted.length, len(fitted.channels.levels)))
    return Classified(classify_windows(windows, fitted), [against(label, file.versus) for label in labels], Counter())


def classify_windows(windows: Any, classifier: Classifier) -> list[dict[str, Any]]:
    channels = [str(number) for number in range(len(classifier.channels.levels))]
    records = Labeller(classifier).records(Windows.of(windows), channels)
    return [{"index": index} | record for index, record in enumerate(records)]


def _classify_series(
    sources: Sequence[Any], fitted: FittedSeries, versus: str | None, since: Any, options: Options
) -> Classified:
    layout, columns, given = fitted.layout, options.get(Columns, fitted.columns), options.given
    label = str(given.get("label", fitted.label))
    is_labelled = has_column(sources, columns, label)
    history = _read(sources, layout, columns, given.get("serves", fitted.serves), label if is_labelled else None)
    records, ends_us, silent = [], [], Counter[str]()
    for said in run_companion(history, layout, RegimeCompanion(fitted.model, layout)):
        records += said.records
        ends_us += [time_us for _, _, time_us in said.events]
        silent += said.silent
    if not records:
        raise TercetError(f"no window can be labelled: {why_silent(silent)}")
    series, times_us = np.array([record["series"] for record in records]), np.array(ends_us)
    truth = Timeline(history.events, versus).of_windows(series, times_us, layout, fitted.model.every)
    rows = np.lexsort((series, times_us))
    rows = rows[times_us[rows] > parse_time(since, layout.timezone)] if since else rows
    return Classified([records[row] for row in rows], truth[rows].tolist(), silent)


def _read(sources: Sequence[Any], layout: Layout, columns: Columns, serves: str, label: str | None) -> History:
    history = History.read(sources, layout, columns, Extras()).only(serves)
    if not history.series:
        raise TercetError(f"no series matches --serves {serves!r}")
    return replace(history, events=read_labels(sources, columns, layout, Regimes(label=label)) if label else [])
