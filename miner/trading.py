"""What acting on a backtest's calls would have earned, after costs.

Each call trades 1/horizon of its series' capital and holds that for the horizon, so overlapping calls are never
leveraged (Jegadeesh and Titman, 1993). Only the net change of the position is traded. Gains are not reinvested.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from ..models.bars.tables import CLOSE, COUNT, OPEN, ArrayTable
from ..models.decisions.outcomes import Closes
from ..models.history import History, group_rows
from ..models.statistics import independent_count
from ..schemas.backtest import Interval, Trading
from ..schemas.errors import TercetError
from ..schemas.settings.mining import Amount, OutcomeSpec
from ..schemas.time import YEAR_US
from .walk_forward import BacktestRun

_Entry = Literal["last", "next"]

_MAX_BATCHES = 20
_MIN_BATCHES = 5


@dataclass(frozen=True)
class Returns(ArrayTable):
    """The gains of each B bar and the trades that are decided at its close, as shares of the capital."""

    time_us: np.ndarray
    gross: np.ndarray
    """The change in the worth of the position, before costs."""
    net: np.ndarray
    traded: np.ndarray
    """The worth of what was bought or sold."""
    unit_costs: np.ndarray
    """What that would cost if the amount of `--cost` were 1."""
    held: np.ndarray
    """The change in the worth of buying at the start of the test, and holding."""


def position_signs(outcome: OutcomeSpec) -> np.ndarray:
    """For each outcome, 1 if a call of it buys, -1 if it sells, and else 0. Raises TercetError for a crossing.

    >>> position_signs(OutcomeSpec.parse("bands:-1%,0%,1%")).tolist()
    [-1, -1, 1, 1]
    """
    if outcome.is_crossing:
        raise TercetError(f"--cost needs calls of a direction or of bands, and {outcome} says neither buy nor sell")
    if outcome.kind == "direction":
        return np.array([1, -1, 0])
    edges = np.array([-np.inf, *(edge.number for edge in outcome.edges), np.inf])
    return (edges[:-1] >= 0).astype(int) - (edges[1:] <= 0)


def trade_calls(run: BacktestRun, history: History, cost: Amount) -> tuple[Trading, Returns]:
    """Returns the results of trading the calls with equal capital for each series, and their course over time."""
    question = run.job.question
    # A share of a price that is not positive is no stake.
    signs = position_signs(question.outcome)[run.decisions.outcome] * run.called * (run.closes.bar[:, CLOSE] > 0)
    bars = _bars_from(history, run)
    rows_by_series = zip(*(group_rows(each.series, len(history.series)) for each in (bars, run.closes)), strict=True)
    tested = [(bars[own], run.closes.time_us[rows], signs[rows]) for own, rows in rows_by_series if len(rows)]
    entries: tuple[_Entry, ...] = ("last", "next")
    by_entry = {
        entry: _portfolio([trade_series(*each, question.horizon, entry, cost) for each in tested]) for entry in entries
    }

    # With one tick in a bar, the next is a whole bar away: such rows are closing prices, so the close is the fill.
    entry = "next" if np.median(run.closes.bar[:, COUNT]) > 1 else question.entry
    returns = by_entry[entry]
    net = returns.net
    equity = np.r_[0, net.cumsum()]
    traded = run.examples.outcomes[signs != 0]
    is_active = (returns.gross != 0) | (returns.traded != 0)
    years = (returns.time_us[-1] - run.split_us) * (run.sample.share_of_time if run.sample else 1) / YEAR_US
    unit_costs = returns.unit_costs.sum()
    trading = Trading(
        cost=str(cost),
        entry=entry,
        calls=len(traded),
        net_return=net.sum(),
        net_interval=total_interval(net[is_active], independent_count(traded.time_us, traded.until_us)),
        net_return_by_entry={name: each.net.sum() for name, each in by_entry.items()},
        gross_return=returns.gross.sum(),
        buy_and_hold_return=returns.held.sum(),
        turnover=returns.traded.sum(),
        max_drawdown=(np.maximum.accumulate(equity) - equity).max(),
        break_even_cost=max(returns.gross.sum(), 0) / unit_costs if unit_costs else None,
        years=years,
    )
    return trading, returns


def trade_series(
    bars: Closes, times_us: np.ndarray, signs: np.ndarray, horizon: int, entry: _Entry, cost: Amount
) -> Returns:
    """Trades one series. `signs` has 1, -1 or 0 for each of the tested closes, which are at `times_us`.

    An order is sized by the close at which it is decided. It is filled at that close, or at the `next` tick.
    """
    rows = np.searchsorted(bars.time_us, times_us)
    bars = bars[rows[0] : rows[-1] + horizon + 2]
    rows = rows - rows[0]
    closes = bars.bar[:, CLOSE]
    fills = closes.copy()
    if entry == "next":
        goes_on = np.diff(bars.age) == 1  # the position is closed before a hole that restarts the series
        fills[:-1][goes_on] = bars.bar[1:, OPEN][goes_on]

    bought = np.zeros(len(bars))
    bought[rows[signs != 0]] = signs[signs != 0] / (horizon * closes[rows[signs != 0]])
    orders = bought.copy()
    orders[horizon:] -= bought[:-horizon]
    # Not a running sum of the orders, whose rounding would leave a position open.
    positions = np.convolve(bought, np.ones(horizon))[: len(bars)]
    moves = np.diff(closes)
    gross = np.r_[0, positions[:-1] * moves - (orders * (fills - closes))[:-1]]

    held = np.zeros(len(bars))
    if closes[0] > 0:
        held[rows + 1] = moves[rows] / closes[0]
    traded = np.abs(orders * fills)
    unit_costs = traded / 100 if cost.percent else np.abs(orders)
    return Returns(bars.time_us, gross, gross - cost.number * unit_costs, traded, unit_costs, held)


def total_interval(returns: np.ndarray, independent_calls: int) -> Interval | None:
    """A 95% interval for the sum of returns that are in order of time, by batch means. None from too few calls.

    Each bar counts once, however many calls were open in it, and a batch is no shorter than a horizon on average.
    """
    batches = min(independent_calls, len(returns), _MAX_BATCHES)
    if batches < _MIN_BATCHES:
        return None
    totals = [batch.sum() for batch in np.array_split(returns, batches)]
    variance = max(batches * np.var(totals, ddof=1), len(returns) * returns.var(ddof=1))
    margin = stdtrit(batches - 1, 0.975) * np.sqrt(variance)
    return float(returns.sum() - margin), float(returns.sum() + margin)


def _bars_from(history: History, run: BacktestRun) -> Closes:
    """All B bars of the tested series after the split, whether or not their closes were tested."""
    tested = np.unique(run.closes.series)
    parts = (
        Closes(batch.series, batch.time_us, batch.age, batch.bar)[
            (batch.time_us > run.split_us) & np.isin(batch.series, tested)
        ]
        for batch in history.closes(run.job.layout, windows=False)
    )
    return Closes.gather(parts)


def _portfolio(by_series: list[Returns]) -> Returns:
    """The mean over the series, with one row for each time. Series that move together thus count once."""
    times_us, *columns = vars(Returns.join(by_series)).values()
    distinct_us, places = np.unique(times_us, return_inverse=True)
    return Returns(distinct_us, *(np.bincount(places, column) / len(by_series) for column in columns))
