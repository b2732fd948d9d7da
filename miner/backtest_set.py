"""The backtests of several named questions on one history."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..models.history import History
from ..models.parallel import Communicator
from ..schemas.settings import Testing
from .backtesting import Backtest, backtest_together
from .job import MiningJob
from .questions import sharing_groups
from .trading import position_signs


class Backtests(dict[str, Backtest]):
    """Each question's backtest, by its name. It prints as text, and a notebook shows it as the report."""

    def findings_json(self) -> str:
        """Each question's findings under its name, as `--json` prints them."""
        findings = {name: result.findings.model_dump(mode="json") for name, result in self.items()}
        return json.dumps(findings, indent=2, ensure_ascii=False)

    def html(self) -> str:
        """One self-contained page that holds each question's report."""
        from ..reports.style import render

        pages = [(name, result.findings.verdict, result.html()) for name, result in self.items()]
        return render("questions.html", pages=pages)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to a file."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return "".join(result._repr_html_() for result in self.values())

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.values()))


def run_backtests(
    history: History,
    jobs: Sequence[MiningJob],
    comm: Communicator,
    split_us: int | None,
    testing: Testing,
    ablations: bool,
    as_pandas: bool,
) -> Backtests:
    """Tests each job from `split_us` on, or else on the last 30% of the history. `ablations` need more minings."""
    if testing.cost is not None and all(job.question.outcome.is_crossing for job in jobs):
        position_signs(jobs[0].question.outcome)  # refuses a crossing before the work is done
    results = {}
    for group in sharing_groups(jobs):
        for result in backtest_together(history, group, comm, split_us, testing, ablations):
            split_us = result.run.split_us
            results[result.run.job.question.name] = replace(result, as_pandas=as_pandas)
    return Backtests({job.question.name: results[job.question.name] for job in jobs})
