"""A backtest's findings as text, as `tercet backtest` prints them."""

import textwrap
from collections.abc import Iterator

from ..schemas.backtest import Ablation, Findings, ForecastFindings, Method, Rate, StepScore, Trading
from .library import describe_score
from .trading import describe_cost, trading_rows
from .warnings import describe_warnings

_VERDICT_WIDTH = 100
_STEPS_SHOWN = 12


def describe_backtest(findings: Findings) -> str:
    """Returns the scores, the tables that compare them with other methods, and last the verdict."""
    sections = [_describe_calls(findings), _method_table(findings.methods)]
    if findings.warnings:
        sections.append(describe_warnings(findings.warnings))
    if findings.ablations:
        sections.append(_ablation_table(findings.ablations))
    if findings.forecasts:
        sections.append(_forecast_table(findings.forecasts))
    if findings.forecasts and findings.forecasts.by_step:
        sections.append(_step_table(findings.forecasts))
    if findings.trading and findings.trading.calls:
        sections.append(_trading_table(findings.trading))
    paragraphs = ["\n".join(lines) for lines in sections]
    return "\n\n".join([*paragraphs, textwrap.fill(findings.verdict, _VERDICT_WIDTH)])


def _describe_calls(findings: Findings) -> Iterator[str]:
    period = f"{findings.split:%Y-%m-%d} to {findings.until:%Y-%m-%d}"
    yield f"Question  {findings.question}"
    yield f"Tested    {period}; libraries mined: {len(findings.libraries)}"
    if findings.sample:
        yield f"Sample    {findings.sample}"
    yield f"Calls     {describe_score(findings.calls)}"
    for outcome, score in findings.by_outcome.items():
        if score.calls:
            rate = findings.recall[outcome].rate
            recall = "-" if rate is None else f"{rate:.1%}"
            yield f"          {outcome}: {describe_score(score)}, recall {recall}"
    if findings.withheld.calls:
        yield f"Withheld  {describe_score(findings.withheld)}"
    if by_entry := findings.hit_rate_by_entry:
        yield f"Entry     right {by_entry['last']:.1%} from the last tick, {by_entry['next']:.1%} from the next"
    if findings.abstentions:
        yield "Silent    " + ", ".join(f"{reason} {count:,}" for reason, count in findings.abstentions.items())


def _method_table(methods: list[Method]) -> Iterator[str]:
    yield _row("Hit rate (95% interval)", "where Tercet called", "at every close")
    for method in methods:
        yield _row(method.label, _describe_rate(method.on_calls), _describe_rate(method.on_all))


def _describe_rate(rate: Rate | None) -> str:
    if rate is None:
        return "-"
    low, high = rate.interval
    return f"{rate.rate:.1%} ({low:.1%} to {high:.1%})"


def _ablation_table(ablations: list[Ablation]) -> Iterator[str]:
    yield _row("Evidence", "error at 90% coverage", "Brier score")
    for ablation in ablations:
        yield _row(ablation.evidence, f"{ablation.error:.2%}", f"{ablation.brier:.4f}")


def _forecast_table(forecasts: ForecastFindings) -> Iterator[str]:
    yield _row(f"Forecasts of {forecasts.bars:,} bars", "mean error", "against the last value")
    for method in forecasts.methods:
        relative_error = "-" if method.against_last is None else f"{method.against_last:.3f}"
        yield _row(method.name, f"{method.mean_error:.4g}", relative_error)
    yield f"The {forecasts.stated:.0%} range held {forecasts.covered:.1%} of them."


def _trading_table(trading: Trading) -> Iterator[str]:
    yield f"Trading at a cost of {describe_cost(trading)} for each purchase or sale"
    for label, value in trading_rows(trading):
        yield _row(label, value, "").rstrip()


def shown_steps(scores: tuple[StepScore, ...]) -> list[StepScore]:
    """Returns the first two steps, and others at even intervals up to the last."""
    stride = -(-len(scores) // _STEPS_SHOWN)
    return [score for score in scores if score.step <= 2 or score.step % stride == 0 or score is scores[-1]]


def _step_table(forecasts: ForecastFindings) -> Iterator[str]:
    yield f"{'Steps ahead':14}{'mean error':14}{'seasonal naive':18}{'ratio':10}in the {forecasts.stated:.0%} range"
    for score in shown_steps(forecasts.by_step):
        ratio = "-" if score.against_naive is None else f"{score.against_naive:.3f}"
        yield f"{score.step:<14}{score.mean_error:<14.4g}{score.naive_error:<18.4g}{ratio:10}{score.covered:.1%}"


def _row(label: str, first: str, second: str) -> str:
    return f"{label:28}{first:28}{second}"
