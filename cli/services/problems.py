"""The rules by which `tercet status` says what is wrong."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from ...reports.status import describe_age
from ...schemas.errors import list_names
from ...schemas.status import CRITICAL, AppStatus, PartitionStatus, Problem, ProblemKind

_STALLED_S = 120
_LAGGING_S = 60
_LAGGING_MESSAGES = 10_000
_FEW_REJECTS = 10
_REJECTS_IN_A_ROW = 2
_MINER_GRACE_S = 3600


def find_problems(status: AppStatus) -> list[Problem]:
    """Returns what is wrong with an app, the critical problems first."""
    rules = (_worker_problems, _relay_problems, _series_problems, _miner_problems)
    problems = [problem for rule in rules for problem in rule(status)]
    return sorted(problems, key=lambda problem: problem.kind not in CRITICAL)


def _problem(kind: ProblemKind, message: str, series: Sequence[str] = ()) -> Problem:
    severity = "critical" if kind in CRITICAL else "warning"
    return Problem.model_validate({"kind": kind, "severity": severity, "message": message, "series": series})


def _worker_problems(status: AppStatus) -> Iterator[Problem]:
    if status.importing:
        yield _problem(
            "importing", "An import has not finished, and workers wait. If it was interrupted, run it again."
        )
        return
    if status.workers == []:
        waiting = sum(partition.lag for partition in status.partitions)
        yield _problem("no_workers", f"No worker is running, and {waiting:,} messages are waiting for one.")
        return
    if status.workers and (unassigned := [each for each in status.partitions if not each.worker]):
        yield _problem("unassigned", f"No worker holds {_name(unassigned)}. That is brief while the group rebalances.")
    behind = [each for each in status.partitions if (each.behind_s or 0) > _LAGGING_S]
    stalled = [
        each
        for each in behind
        if each.last_checkpoint and min(each.behind_s or 0, _age_s(each.last_checkpoint, status)) > _STALLED_S
    ]
    if stalled:
        age = describe_age(_STALLED_S)
        yield _problem("stalled", f"Ticks are waiting in {_name(stalled)}, and nothing has been committed for {age}.")
    if lagging := [each for each in behind if each not in stalled and each.lag > _LAGGING_MESSAGES]:
        oldest = describe_age(max(each.behind_s or 0 for each in lagging))
        yield _problem("lagging", f"The workers are up to {oldest} behind in {_name(lagging)}.")


def _relay_problems(status: AppStatus) -> Iterator[Problem]:
    for relay in status.relays:
        waiting = f"{relay.lag or 0:,} messages of {relay.topic} are waiting"
        if relay.lag and relay.last_seen and not relay.alive:
            age = describe_age(_age_s(relay.last_seen, status))
            yield _problem("relay_stopped", f"The relay {relay.name} last committed {age} ago, and {waiting}.")
        elif (relay.lag or 0) > _LAGGING_MESSAGES:
            yield _problem("relay_lagging", f"{waiting} for the relay {relay.name}.")


def _series_problems(status: AppStatus) -> Iterator[Problem]:
    faults = {reason: count for reason, count in status.rejects.items() if reason != "market_closed"}
    if sum(faults.values()) > _FEW_REJECTS:
        commonest = max(faults, key=faults.__getitem__)
        total = sum(faults.values())
        yield _problem("rejecting", f"{total:,} messages were rejected in the last hour, most often as {commonest}.")
    series = status.series
    if names := [each.name for each in series if each.rejected and each.rejected.in_a_row >= _REJECTS_IN_A_ROW]:
        message = f"The latest ticks of {len(names):,} series were all rejected: {list_names(names)}."
        yield _problem("series_rejected", message, names)
    if names := [each.name for each in series if each.activity == "stopped"]:
        yield _problem("series_stopped", f"{len(names):,} series stopped ticking: {list_names(names)}.", names)
    ticking = (each for each in series if each.activity == "ticking")
    if names := [each.name for each in ticking if any(own.drifted for own in each.questions.values())]:
        message = f"Calls of {len(names):,} series are withheld, as they had stopped coming true: {list_names(names)}."
        yield _problem("drifted", message, names)


def _miner_problems(status: AppStatus) -> Iterator[Problem]:
    for entry in status.libraries:
        if entry["refused"]:
            yield _problem("library_refused", f"Workers refuse library {entry['id']}: {entry['refused']}.")
    report = status.miner
    if not report:
        return
    silent_s = _age_s(report.last_attempt, status)
    if report.last_success != report.last_attempt:
        yield _problem("miner_failing", f"The miner's last attempt failed: {report.result}")
    elif report.interval_s and silent_s > 2 * report.interval_s + _MINER_GRACE_S:
        yield _problem("miner_failing", f"The miner has been silent for {describe_age(silent_s)}.")


def _name(partitions: list[PartitionStatus]) -> str:
    return f"partition{'s' * (len(partitions) > 1)} {list_names([str(each.number) for each in partitions])}"


def _age_s(moment: datetime, status: AppStatus) -> float:
    return (status.time - moment).total_seconds()
