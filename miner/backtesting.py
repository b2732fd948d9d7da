"""What each kind of evidence adds, found by mining again without it."""

import os
import textwrap
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from ..models.decisions.evaluation import brier_losses, error_at_coverage
from ..models.decisions.policy import Decisions
from ..models.history import History
from ..models.parallel import Communicator
from ..reports.library import describe_score
from ..schemas.backtest import Ablation, Findings, Rate
from ..schemas.settings.mining import EvidenceKind
from .history import without_bars_ahead
from .job import MiningJob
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

    job = replace(job, companions=job.companions.model_copy(update={"forecasts": False}))  # no decision rests on them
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
    import polars as pl

    from .forecast_backtest import BacktestForecasts


@dataclass(frozen=True, repr=False)
class Backtest:
    findings: Findings
    trial: BacktestRun
    forecasts: "dict[str, BacktestForecasts]" = field(default_factory=dict)

    def frame(self) -> "pl.DataFrame":
        """A row for each tested occasion: what was called, or why not, and what followed."""
        import polars as pl

        trial = self.trial
        classes = np.array(self.trial.job.question.outcome.classes)
        outcomes = trial.examples.outcomes
        called = pl.Series(trial.called)
        return pl.DataFrame().select(
            series=pl.Series(trial.examples.series.tolist()),
            time=pl.Series(outcomes.time_us).cast(pl.Datetime("us", "UTC")),
            reference=trial.examples.occasions.reference,
            outcome=pl.when(called).then(pl.Series(classes[trial.decisions.outcome])),
            confidence=pl.when(called).then(trial.decisions.confidence),
            reason=pl.when(~called).then(pl.Series(trial.heard.reasons)),
            actual=pl.Series(classes[outcomes.actual]),
            move=outcomes.move,
        )

    def html(self) -> str:
        """One self-contained page."""
        from ..reports.backtest_page import backtest_page

        return backtest_page(self.findings, self.trial, self.forecasts)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html())}" style="width:100%;height:900px;border:0"></iframe>'

    def __repr__(self) -> str:
        found = self.findings
        lines = [
            f"Question  {found.question}",
            f"Tested    {found.split:%Y-%m-%d} to {found.until:%Y-%m-%d}; libraries mined: {len(found.libraries)}",
            *([f"Sample    {found.sample}"] if found.sample else []),
            f"Calls     {describe_score(found.calls)}",
        ]
        for name, own in found.by_outcome.items():
            if own.calls:
                recall = found.recall[name].rate
                lines.append(
                    f"          {name}: {describe_score(own)}, recall {'-' if recall is None else f'{recall:.1%}'}"
                )
        if found.withheld.calls:
            lines.append(f"Withheld  {describe_score(found.withheld)}")
        if found.hit_rate_by_entry:
            lines.append(
                "Entry     right {last:.1%} from the last tick, {next:.1%} from the next".format(
                    **found.hit_rate_by_entry
                )
            )
        if found.abstentions:
            lines.append("Silent    " + ", ".join(f"{reason} {count:,}" for reason, count in found.abstentions.items()))
        lines += ["", f"{'Hit rate (95% interval)':26}{'where Tercet called':28}on every occasion"]
        lines += [f"{each.label:26}{_spell(each.on_calls):28}{_spell(each.on_all)}" for each in found.methods]
        if found.ablations:
            lines += ["", f"{'Evidence':26}{'error at 90% coverage':28}Brier score"]
            lines += [f"{each.evidence:26}{each.error:<28.2%}{each.brier:.4f}" for each in found.ablations]
        if told := found.forecasts:
            lines += ["", f"{f'Forecasts of {told.bars:,} bars':26}{'mean error':28}against the last value"]
            for each in told.methods:
                against = "-" if each.against_last is None else f"{each.against_last:.3f}"
                lines.append(f"{each.name:26}{each.mean_error:<28.4g}{against}")
            lines.append(f"The {told.stated:.0%} range held {told.covered:.1%} of them.")
        return "\n".join([*lines, "", textwrap.fill(found.verdict, 100)])


def run_backtest(
    history: History, job: MiningJob, team: Communicator, split_us: int | None, refits: int, ablations: bool
) -> Backtest:
    """`split_us` is where testing starts: by default, after 70% of the occasions."""
    history = without_bars_ahead(served_history(history, job), job.layout)
    trial = walk_forward(history, job, team, split_us, refits)
    findings = score_backtest(trial, ablate(trial, history, team) if ablations else [])
    if "forecasts" not in job.companions.on:
        return Backtest(findings, trial)
    from .forecast_backtest import backtest_forecasts, score_forecasts

    team.progress.stage("testing the forecasts")
    forecasts = backtest_forecasts(trial, history)
    scored = score_forecasts(forecasts, job.forecasting.coverage)
    return Backtest(findings.model_copy(update={"forecasts": scored}), trial, forecasts)


def _spell(rate: Rate | None) -> str:
    return f"{rate.rate:.1%} ({rate.interval[0]:.1%} to {rate.interval[1]:.1%})" if rate else "-"
