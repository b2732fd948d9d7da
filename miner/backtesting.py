"""Runs a whole backtest: the walk forward, the ablations, the scores, the trading and the forecasts' test."""

import os
from dataclasses import dataclass, field, replace
from html import escape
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
from .mining import mine_history, served_history
from .runner import trace_decisions
from .scoring import score_backtest
from .trading import Returns, position_signs, trade_calls
from .walk_forward import BacktestRun, walk_forward

if TYPE_CHECKING:
    from .forecast_backtest import BacktestForecasts

_ABLATION_COVERAGE = 0.9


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


def run_backtest(
    history: History, job: MiningJob, comm: Communicator, split_us: int | None, testing: Testing, ablations: bool
) -> Backtest:
    """Tests the job from `split_us` on, or else on the last 30% of the history. `ablations` need more minings."""
    if testing.cost is not None:
        position_signs(job.question.outcome)  # refuses a crossing before the work is done
    history = without_bars_ahead(served_history(history, job), job.layout)
    run = walk_forward(history, job, comm, split_us, testing.refits)
    episodes, warnings = score_episodes(run, history) if job.question.outcome.is_warning else (None, None)
    findings = score_backtest(run, _ablate(run, history, comm) if ablations else [], episodes)
    returns = None
    if testing.cost is not None:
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


def _ablate(run: BacktestRun, history: History, comm: Communicator) -> list[Ablation]:
    """What each kind of evidence adds, found by mining again without it.

    Every variant is mined up to the split and tested on everything after it, so they differ in nothing else.
    """
    if run.job.mining.rule != "weighted":
        return []
    # No decision depends on a forecast.
    job = replace(run.job, tasks=tuple(name for name in run.job.tasks if name != "forecasts"))
    actual = run.examples.outcomes.actual
    ablations = []
    for name, left_out in _ablation_variants(run).items():
        library = run.libraries[0]
        if left_out:
            mining = job.mining.model_copy(update={"without": (*job.mining.without, *left_out)})
            with comm.progress.within(name):
                library = mine_history(history.until(run.split_us), replace(job, mining=mining), comm)
        probabilities = trace_decisions(history, run.closes, library).decisions.probabilities
        error = error_at_coverage(probabilities, actual, _ABLATION_COVERAGE)
        ablations.append(Ablation(evidence=name, error=error, brier=brier_losses(probabilities, actual).mean()))
    return ablations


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
        variants["patterns alone"] = [kind for kind in kinds if kind != "patterns"]
    return variants
