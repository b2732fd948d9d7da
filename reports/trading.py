"""The results of `backtest --cost` in words."""

from collections.abc import Iterator

from ..schemas.backtest import Trading

_FILLS = {"next": "the first tick after each decision", "last": "the close at which each was decided"}


def describe_cost(trading: Trading) -> str:
    """Returns the cost with its unit, as a plain number could be taken for a share of the price."""
    return trading.cost if trading.cost.endswith("%") else f"{trading.cost} in the price's own unit"


def trading_rows(trading: Trading) -> Iterator[tuple[str, str]]:
    """Yields each figure's name and value, for the text and the report."""
    other_entry = "last" if trading.entry == "next" else "next"
    yield "Calls traded", f"{trading.calls:,}, at {_FILLS[trading.entry]}"
    yield "Net return", f"{trading.net_return:+.2%} ({_describe_interval(trading)})"
    yield "Net return a year", f"{trading.net_return / trading.years:+.1%}"
    yield "Before costs", f"{trading.gross_return:+.2%}"
    yield f"Net, from the {other_entry} tick", f"{trading.net_return_by_entry[other_entry]:+.2%}"
    yield "Buying and holding", f"{trading.buy_and_hold_return:+.2%}"
    yield "Turnover", f"{trading.turnover:,.1f} times the capital, or {trading.turnover / trading.years:,.0f} a year"
    yield "Largest drawdown", f"{trading.max_drawdown:.2%}"
    if trading.break_even_cost:
        yield "Break-even cost", f"{trading.break_even_cost:.3g}" + "%" * trading.cost.endswith("%")


def trading_verdict(trading: Trading) -> str:
    """Returns the sentences that a verdict ends with."""
    if not trading.calls:
        return "There was no call to trade on."
    result = f"{'made' if trading.net_return > 0 else 'lost'} {abs(trading.net_return):.1%}"
    interval = _describe_interval(trading)
    sentence = f"At a cost of {describe_cost(trading)}, trading on the calls would have {result} ({interval})"
    if trading.net_return <= 0:
        return f"{sentence}."
    if trading.net_interval is None or trading.net_interval[0] <= 0:
        return f"{sentence}, which may be luck."
    if trading.net_return_by_entry["next"] <= 0:
        return f"{sentence}. That needs a fill at the very close: one tick later, the gain is gone."
    return f"{sentence}."


def _describe_interval(trading: Trading) -> str:
    if trading.net_interval is None:
        return "too few calls for an interval"
    low, high = trading.net_interval
    return f"95% interval {low:+.1%} to {high:+.1%}"
