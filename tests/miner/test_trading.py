"""The returns of acting on a backtest's calls."""

import json

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import run

from tercet.miner import backtest
from tercet.miner.trading import total_interval, trade_series
from tercet.models.bars.tables import CLOSE, OPEN
from tercet.models.decisions.outcomes import Closes
from tercet.schemas.errors import TercetError
from tercet.schemas.settings.mining import Amount


def bars_of(opens, closes):
    bar = np.ones((len(closes), 6))
    bar[:, OPEN] = opens
    bar[:, CLOSE] = closes
    numbers = np.arange(len(closes))
    return Closes(0 * numbers, numbers, numbers + 1, bar)


def cash_after_trading(fills, closes, signs, horizon, fee):
    """Keeps an account, one order at a time."""
    cash = 0.0
    units = 0.0
    for now, price in enumerate(fills):
        open_calls = range(max(now - horizon + 1, 0), min(now + 1, len(signs)))
        wanted = sum(signs[call] / horizon / closes[call] for call in open_calls)
        cash -= (wanted - units) * price + abs(wanted - units) * fee(price)
        units = wanted
    assert units == 0
    return cash


@pytest.mark.parametrize("horizon", [1, 4])
@pytest.mark.parametrize("entry", ["last", "next"])
@pytest.mark.parametrize(("cost", "fee"), [("0.2%", lambda price: price * 0.002), ("0.05", lambda _: 0.05)])
def test_the_net_return_is_what_an_account_would_hold(horizon, entry, cost, fee):
    rng = np.random.default_rng(0)
    opens, closes = (100 + rng.standard_normal(120).cumsum()).reshape(-1, 2).T
    signs = rng.integers(-1, 2, 60 - horizon)
    returns = trade_series(bars_of(opens, closes), np.arange(len(signs)), signs, horizon, entry, Amount.parse(cost))
    fills = closes if entry == "last" else [*opens[1:], closes[-1]]
    assert returns.net.sum() == pytest.approx(cash_after_trading(fills, closes, signs, horizon, fee))


def test_a_move_that_is_over_by_the_next_tick_earns_nothing():
    closes = 100 + np.random.default_rng(0).standard_normal(50).cumsum()
    foresight = np.sign(np.diff(closes))
    bars = bars_of(opens=closes, closes=closes)  # each bar makes its whole move before it opens
    gains = trade_series(bars, np.arange(49), foresight * (np.arange(49) == 7), 1, "next", Amount(0)).net
    assert gains.sum() == pytest.approx(foresight[7] * (closes[9] - closes[8]) / closes[7])


@pytest.mark.parametrize(("horizon", "run_length"), [(1, 1), (12, 30)])
def test_the_interval_holds_the_true_return_of_overlapping_calls(horizon, run_length):
    rng = np.random.default_rng(1)
    held = []
    for _ in range(400):
        closes = 1000 + rng.standard_t(4, 620).cumsum()
        signs = np.repeat(rng.integers(-1, 2, 600 // run_length), run_length)
        net = trade_series(bars_of(closes, closes), np.arange(600), signs, horizon, "last", Amount(0)).net
        low, high = total_interval(net[net != 0], np.count_nonzero(signs) // horizon)
        held.append(low < 0 < high)
    assert 0.93 < np.mean(held) < 0.995
    assert total_interval(net, independent_calls=4) is None


def test_a_backtest_with_a_cost(tmp_path, capsys):
    ticks = synthetic.waves(2, 1500)
    ticks.write_csv(tmp_path / "waves.csv")
    result = backtest(ticks, layers=synthetic.LAYERS, horizon=2, refits=1, cost="0.1%")
    trading = result.findings.trading
    assert trading.entry == "next"
    assert 0 < trading.net_interval[0] < trading.net_return < trading.gross_return
    assert trading.net_return == pytest.approx(trading.gross_return - 0.001 * trading.turnover)
    equity = result.equity().select(pl.col("net_return").last(), fall=pl.col("net_return").diff().min())
    assert equity["net_return"][0] == pytest.approx(trading.net_return)
    assert trading.max_drawdown >= -equity["fall"][0] > 0
    assert "Largest drawdown" in str(result)

    words = "backtest", tmp_path / "waves.csv", "--layers", synthetic.LAYERS, "--horizon", 2, "--refits", 1, "--json"
    found = json.loads(run(capsys, *words, "--cost", f"{2 * trading.break_even_cost}%")[1])
    assert found["trading"]["net_return"] == pytest.approx(-trading.gross_return)
    assert "would have lost" in found["verdict"]


@pytest.mark.parametrize(
    ("options", "cause"), [({"cost": -1}, "negative"), ({"cost": 1, "outcome": "above:100"}, "neither buy nor sell")]
)
def test_a_cost_that_makes_no_sense_is_refused(options, cause):
    with pytest.raises(TercetError, match=cause):
        backtest(synthetic.wave(100), layers=synthetic.LAYERS, **options)
