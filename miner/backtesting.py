"""What each kind of evidence adds, found by mining again without it."""

import os
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from ..models.decisions.evaluation import brier_losses, error_at_coverage
from ..models.decisions.policy import Decisions
from ..models.history import History
from ..models.parallel import Communicator
from ..reports.backtest import describe_backtest
from ..schemas.backtest import Ablation, Findings
from ..schemas.settings import Forecasting
from ..schemas.settings.mining import EvidenceKind
from .history import without_bars_ahead
from .job import MiningJob
from .keywords import Frame
from .mining import mine_history, served_history
from .scoring import score_backtest
from .walk_forward import BacktestRun, hear, walk_forward


def ablate(trial: BacktestRun, history: History, team: Communicator) -> list[Ablation]:
    """All are mined up to the split and tested on everything after it, so they differ in nothing else."""
    job = trial.job
    full = trial.libraries[0]
    if job.mining.rule != "weighted":
        return []
    unused = {"covariates": not job.layout.channels, "events": not full.model.context.tags}
    kinds = [kind for kind in get_args(EvidenceKind) if kind not in job.mining.without and not unused.get(kind)]
    variants: dict[str, list[str]] = {"everything": []} | {f"without {kind}": [kind] for kind in kinds}
    if "patterns" in kinds:
        variants["patterns alone"] = [kind for kind in kinds if kind != "patterns"]

    job = replace(job, tasks=tuple(name for name in job.tasks if name != "forecasts"))  # no decision rests on them
    ablations = []
    actual = trial.examples.outcomes.actual
    for name, left_out in variants.items():
        mining = job.mining.model_copy(update={"without": (*job.mining.without, *left_out)})
        with team.progress.within(name):
            library = (
                mine_history(history.until(trial.split_us), replace(job, mining=mining), team) if left_out else full
            )
        said = Decisions.join([rulings for _, rulings in hear(library, trial.examples, history)]).probabilities
        ablations.append(
            Ablation(evidence=name, error=error_at_coverage(said, actual, 0.9), brier=brier_losses(said, actual).mean())
        )
    return ablations


# MERGED miner/backtesting/result.py: A finished backtest, as text, JSON, a frame or a page.

if TYPE_CHECKING:
    from .forecast_backtest import BacktestForecasts


@dataclass(frozen=True, repr=False)
class Backtest:
    findings: Findings
    trial: BacktestRun
    forecasts: "dict[str, BacktestForecasts]" = field(default_factory=dict)
    as_pandas: bool = False

    def frame(self) -> Frame:
        """A row for each tested occasion: what was called, or why not, and what followed."""
        import polars as pl

        trial = self.trial
        classes = np.array(self.trial.job.question.outcome.classes)
        outcomes = trial.examples.outcomes
        called = pl.Series(trial.called)
        frame = pl.DataFrame().select(
            series=pl.Series(trial.examples.series.tolist()),
            time=pl.Series(outcomes.time_us).cast(pl.Datetime("us", "UTC")),
            reference=trial.examples.occasions.reference,
            outcome=pl.when(called).then(pl.Series(classes[trial.decisions.outcome])),
            confidence=pl.when(called).then(trial.decisions.confidence),
            reason=pl.when(~called).then(pl.Series(trial.heard.reasons)),
            actual=pl.Series(classes[outcomes.actual]),
            move=outcomes.move,
        )
        return frame.to_pandas() if self.as_pandas else frame

    def html(self) -> str:
        """The report, as one self-contained page."""
        from ..reports.backtest_page import ForecastTrace, ScoredDecisions, backtest_page

        run = self.trial
        scored = ScoredDecisions(run.examples, run.decisions, run.called, run.heard.theme, run.heard.patterns)
        traces = [
            ForecastTrace(series.ends_us, series.actual, ensemble=series.values[:, 0], ranges=series.ranges)
            for series in self.forecasts.values()
        ]
        return backtest_page(self.findings, run.libraries[-1], scored, traces)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html())}" style="width:100%;height:900px;border:0"></iframe>'

    def __repr__(self) -> str:
        return describe_backtest(self.findings)


def run_backtest(
    history: History, job: MiningJob, team: Communicator, split_us: int | None, refits: int, ablations: bool
) -> Backtest:
    """`split_us` is where testing starts: by default, after 70% of the occasions."""
    history = without_bars_ahead(served_history(history, job), job.layout)
    trial = walk_forward(history, job, team, split_us, refits)
    findings = score_backtest(trial, ablate(trial, history, team) if ablations else [])
    if "forecasts" not in job.tasks:
        return Backtest(findings, trial)
    from .forecast_backtest import backtest_forecasts, score_forecasts

    team.progress.stage("testing the forecasts")
    forecasts = backtest_forecasts(trial, history)
    scored = score_forecasts(forecasts, job.settings(Forecasting).coverage)
    return Backtest(findings.model_copy(update={"forecasts": scored}), trial, forecasts)
