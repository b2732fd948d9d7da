"""Runs a whole backtest: the walk forward, the ablations, the scores, the trading and the forecasts' test."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from ..models.decisions.evaluation import brier_losses, error_at_coverage
from ..models.history import History
from ..models.parallel import Communicator
from ..reports.backtest import describe_backtest
from ..reports.trading import trading_verdict
from ..reports.warnings import WarningTrace
from ..schemas.backtest import Ablation, Findings
from ..schemas.errors import TercetError
from ..schemas.settings import Forecasting, Testing
from ..schemas.settings.mining import EvidenceKind
from .episodes import score_episodes
from .history import without_bars_ahead
from .job import MiningJob
from .keywords import Frame
from .mining import mine_together, served_history
from .runner import trace_decisions
from .scoring import score_backtest
from .trading import Returns, trade_calls
from .walk_forward import BacktestRun, walk_forward

if TYPE_CHECKING:
    from .forecast_backtest import BacktestForecasts

_ABLATION_COVERAGE = 0.9
_PATTERNS_ALONE = "patterns alone"


@dataclass(frozen=True, repr=False)
class Backtest:
    """A finished backtest. It prints as text, and a notebook shows it as the report."""

    findings: Findings
    """The scores and the verdict, as `--json` prints them."""
    run: BacktestRun
    forecasts: "dict[str, BacktestForecasts]" = field(default_factory=dict)
    """By series, if the libraries have forecasts."""
    returns: Returns | None = None
    """With a cost, the course of trading on the calls."""
    warnings: WarningTrace | None = None
    """For warnings, the series that the report draws."""
    fan: "list[BacktestForecasts]" = field(default_factory=list)
    """With more than one step, the last few paths of one series."""
    as_pandas: bool = False
    """Whether `frame` returns pandas and not polars."""

    def frame(self) -> Frame:
        """A row for each tested close: what was called or why not, each outcome's probability, and what followed."""
        import polars as pl

        run = self.run
        classes = np.array(run.job.question.outcome.classes)
        outcomes = run.examples.outcomes
        called = pl.Series(run.called)
        frame = pl.DataFrame().select(
            series=pl.Series(run.examples.series.tolist()),
            time=pl.Series(outcomes.time_us).cast(pl.Datetime("us", "UTC")),
            reference=run.examples.windows.reference,
            outcome=pl.when(called).then(pl.Series(classes[run.decisions.outcome])),
            confidence=pl.when(called).then(run.decisions.confidence),
            reason=pl.when(~called).then(pl.Series(run.reasons)),
            actual=pl.Series(classes[outcomes.actual]),
            move=outcomes.move,
            probabilities=pl.DataFrame(run.decisions.probabilities, classes.tolist(), orient="row")
            .fill_nan(None)
            .to_struct(),
        )
        return frame.to_pandas() if self.as_pandas else frame

    def equity(self) -> Frame:
        """A row for each B close of a test with a cost: the returns and the turnover so far."""
        import polars as pl

        returns = self.returns
        if returns is None:
            raise TercetError("equity() needs a backtest with a cost, as in cost='0.05%'")
        frame = pl.DataFrame().select(
            time=pl.Series(returns.time_us).cast(pl.Datetime("us", "UTC")),
            net_return=returns.net.cumsum(),
            gross_return=returns.gross.cumsum(),
            buy_and_hold_return=returns.held.cumsum(),
            turnover=returns.traded.cumsum(),
        )
        return frame.to_pandas() if self.as_pandas else frame

    def findings_json(self) -> str:
        """The findings, as `--json` prints them."""
        return self.findings.model_dump_json(indent=2)

    def html(self) -> str:
        """The report, as one self-contained page."""
        from ..reports.backtest_page import ForecastTrace, backtest_page
        from ..reports.series_figure import EquityCurves, ScoredDecisions

        run = self.run
        scored = ScoredDecisions(run.examples, run.decisions, run.called, run.prediction.theme, run.prediction.patterns)

        def trace(forecasts: "BacktestForecasts") -> ForecastTrace:
            return ForecastTrace(forecasts.ends_us, forecasts.actual, forecasts.values[:, 0], forecasts.ranges)

        traces = list(map(trace, self.forecasts.values()))
        equity = None
        if returns := self.returns:
            equity = EquityCurves(returns.time_us, returns.net.cumsum(), returns.gross.cumsum(), returns.held.cumsum())
        fan = list(map(trace, self.fan))
        return backtest_page(self.findings, run.libraries[-1], scored, traces, fan, equity, self.warnings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report to a file."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html())}" style="width:100%;height:900px;border:0"></iframe>'

    def __repr__(self) -> str:
        return describe_backtest(self.findings)


def backtest_together(
    history: History,
    jobs: Sequence[MiningJob],
    comm: Communicator,
    split_us: int | None,
    testing: Testing,
    ablations: bool,
) -> list[Backtest]:
    """Tests jobs that are mined together from `split_us` on, or else on the last 30%. `ablations` need more minings."""
    history = without_bars_ahead(served_history(history, jobs[0]), jobs[0].layout)
    runs = walk_forward(history, jobs, comm, split_us, testing.refits)
    ablated = _ablate(runs, history, comm) if ablations else [[] for _ in runs]
    return [_finish(run, own, history, testing, comm) for run, own in zip(runs, ablated, strict=True)]


def _finish(
    run: BacktestRun, ablations: list[Ablation], history: History, testing: Testing, comm: Communicator
) -> Backtest:
    """Scores one question's run, and adds the tests that its settings call for."""
    job = run.job
    episodes, warnings = score_episodes(run, history) if job.question.outcome.is_warning else (None, None)
    findings = score_backtest(run, ablations, episodes)
    returns = None
    if testing.cost is not None and not job.question.outcome.is_crossing:
        trading, returns = trade_calls(run, history, testing.cost)
        verdict = f"{findings.verdict} {trading_verdict(trading)}"
        findings = findings.model_copy(update={"trading": trading, "verdict": verdict})
    if "forecasts" not in job.tasks:
        return Backtest(findings, run, returns=returns, warnings=warnings)
    from .forecast_backtest import backtest_forecasts, score_forecasts

    comm.progress.stage("testing the forecasts")
    forecasts = backtest_forecasts(run, history)
    scored = score_forecasts(forecasts, job.settings(Forecasting).coverage)
    findings = findings.model_copy(update={"forecasts": scored})
    return Backtest(findings, run, forecasts.by_series, returns, warnings, forecasts.fan)


def _ablate(runs: Sequence[BacktestRun], history: History, comm: Communicator) -> list[list[Ablation]]:
    """What each kind of evidence adds to each run, found by mining again without it.

    Every variant is mined up to the split and tested on everything after it, so they differ in nothing else.
    """
    ablations: list[list[Ablation]] = [[] for _ in runs]
    variants = [_ablation_variants(run) if run.job.mining.rule == "weighted" else {} for run in runs]
    for name in sorted(dict.fromkeys(chain(*variants)), key=lambda name: name == _PATTERNS_ALONE):
        libraries = [run.libraries[0] for run in runs]
        if any(own.get(name) for own in variants):
            jobs = [_job_without(run.job, own.get(name, [])) for run, own in zip(runs, variants, strict=True)]
            with comm.progress.within(name):
                libraries = mine_together(history.until(runs[0].split_us), jobs, comm)
        for run, library, own, results in zip(runs, libraries, variants, ablations, strict=True):
            if name in own:
                actual = run.examples.outcomes.actual
                probabilities = trace_decisions(history, run.closes, library).decisions.probabilities
                error = error_at_coverage(probabilities, actual, _ABLATION_COVERAGE)
                results.append(Ablation(evidence=name, error=error, brier=brier_losses(probabilities, actual).mean()))
    return ablations


def _job_without(job: MiningJob, left_out: list[str]) -> MiningJob:
    """The job without these kinds of evidence, and without forecasts, on which no decision depends."""
    mining = job.mining.model_copy(update={"without": (*job.mining.without, *left_out)})
    return replace(job, mining=mining, tasks=tuple(name for name in job.tasks if name != "forecasts"))


def _ablation_variants(run: BacktestRun) -> dict[str, list[str]]:
    """The kinds of evidence that each variant leaves out, by its name."""
    layout = run.job.layout
    is_absent = {
        "covariates": not layout.channels,
        "events": not run.libraries[0].model.context.tags,
        "known": not (layout.known or layout.holidays),
    }
    kinds = [kind for kind in get_args(EvidenceKind) if kind not in run.job.mining.without and not is_absent.get(kind)]
    variants: dict[str, list[str]] = {"everything": []} | {f"without {kind}": [kind] for kind in kinds}
    if "patterns" in kinds:
        variants[_PATTERNS_ALONE] = [kind for kind in kinds if kind != "patterns"]
    return variants
