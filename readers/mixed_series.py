"""Finds columns that tell apart rows with the same time, which would otherwise be averaged as one series.

A set of such columns is a key, and each combination of their cells is a group. The question is whether the groups are
separate sources, as rooms are, or only describe the ticks of one, as the sides of trades do.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import polars as pl

from .cells import CellKind
from .rows import TARGET, RowReader
from .sources import translate_errors

_FIRST_ROWS = 20_000
_ENOUGH_SHARED_ROWS = 5000
_MAX_CANDIDATES = 40
_FEW_GROUPS = 20
_TICK = ["series", "time"]
_PREFIX = "_"
"""Keeps the user's column names apart from ours in a sample."""


class MixtureAction(Enum):
    """What to do about rows that share a time and differ in a key."""

    SPLIT = auto()
    """Make a series of each group. Each has one row a time, at nearly all the times of the others."""
    REFUSE = auto()
    """Ask the user. The groups look like separate sources, but not beyond doubt."""
    WARN = auto()
    """Keep one series. The rows measure one thing."""


class Mixture(NamedTuple):
    """The columns that tell rows with the same time apart, and what to do about them."""

    columns: list[str]
    action: MixtureAction


def find_mixture(readers: Sequence[RowReader]) -> Mixture | None:
    """Looks for a key by reading the sources again, but only until enough rows share a time."""
    texts = _spare_names(readers, CellKind.TEXT)
    others = _spare_names(readers, CellKind.NUMBER) + _spare_names(readers, CellKind.DATE)
    if not texts and not others:
        return None
    rows = pl.concat(_sample(readers, texts + others, first_frame_only=not texts))
    shared = rows.filter(_values_differ())
    if shared.is_empty():
        return None

    def mixture(key: list[str], action: MixtureAction) -> Mixture:
        return Mixture([name.removeprefix(_PREFIX) for name in rows.columns if name in key], action)

    text_key = _best_key(shared, _categorical_columns(rows, texts))
    if text_key and (action := _action_for_sources(rows, shared, text_key, is_text=True)):
        return mixture(text_key, action)
    any_key = _best_key(shared, _categorical_columns(rows, texts + others))
    if any_key and (action := _action_for_sources(rows, shared, any_key, is_text=False)):
        return mixture(any_key, action)
    if not text_key:
        return None
    return mixture(text_key, MixtureAction.REFUSE if _levels_differ(rows, shared, text_key) else MixtureAction.WARN)


def _values_differ() -> pl.Expr:
    return pl.col("value").n_unique().over(_TICK) > 1


def _spare_names(readers: Sequence[RowReader], kind: CellKind) -> list[str]:
    """Returns the names of the columns that every source has, and that have no role."""
    first, *others = ([reader.table.name(index) for index in reader.spare_columns(kind)] for reader in readers)
    return [name for name in first[:_MAX_CANDIDATES] if all(name in names for names in others)]


def _sample(readers: Sequence[RowReader], names: list[str], first_frame_only: bool) -> Iterator[pl.DataFrame]:
    """Yields the first rows and later ones at their times, as `is_first`, and rows that share a time in their frame."""
    is_repeat = pl.struct(_TICK).is_duplicated()
    first_times = None
    shared_count = 0
    for reader in readers:
        with translate_errors(reader.table.label):
            extra = {_PREFIX + name: reader.table.find(name, "--series") for name in names}
        cells = [pl.col(name).str.strip_chars().replace("", None) for name in extra]
        for frame in reader.frames(extra):
            frame = frame.select(pl.col("series").cast(pl.String), "time", *cells, value=TARGET).drop_nulls("value")
            if first_times is None:
                first_times = frame["time"].head(_FIRST_ROWS).unique().implode()
            frame = frame.with_columns(is_first=pl.col("time").is_in(first_times))
            frame = frame.filter(pl.col("is_first") | is_repeat).head(10 * _FIRST_ROWS)
            yield frame
            shared_count += frame.select(is_repeat.sum()).item()
            if first_frame_only or shared_count >= _ENOUGH_SHARED_ROWS:
                reader.table.drop_sample()
                return
        reader.table.drop_sample()


def _categorical_columns(rows: pl.DataFrame, names: list[str]) -> list[str]:
    """Returns the columns whose cells recur, unlike notes or ids. Those with the fewest distinct cells come first."""
    has_several_times = rows["time"].n_unique() > 1
    max_distinct = max(len(rows) / 2, min(len(rows) - 1, _FEW_GROUPS), 2) if has_several_times else len(rows)
    counts = {_PREFIX + name: rows[_PREFIX + name].n_unique() for name in names}
    return sorted((name for name, count in counts.items() if 1 < count <= max_distinct), key=counts.__getitem__)


def _best_key(shared: pl.DataFrame, candidates: list[str]) -> list[str]:
    """Greedily picks a few columns that tell the most rows apart. The earlier candidate wins a tie."""
    key: list[str] = []
    distinct = shared.n_unique(_TICK)
    while len(key) < len(candidates):
        counts = {name: shared.n_unique([*_TICK, *key, name]) for name in candidates if name not in key}
        best = max(counts, key=counts.__getitem__)
        if counts[best] == distinct or (key and distinct >= 0.95 * len(shared)):
            break
        key.append(best)
        distinct = counts[best]
    return key


def _action_for_sources(
    rows: pl.DataFrame, shared: pl.DataFrame, key: list[str], is_text: bool
) -> MixtureAction | None:
    """Returns the action if the key's groups behave as sources do, with one row a time, and otherwise None."""
    if _is_panel(rows, key):
        are_all_named = not shared.select(pl.all_horizontal(pl.col(key).is_null()).any()).item()
        return MixtureAction.SPLIT if is_text and are_all_named else MixtureAction.REFUSE
    if not _groups_seldom_collide(rows, shared, key):
        return None
    # A number may only count the rows within their second.
    return MixtureAction.REFUSE if is_text or _levels_differ(rows, shared, key) else MixtureAction.WARN


def _is_panel(rows: pl.DataFrame, key: list[str]) -> bool:
    """Returns whether the rows are panel data: they nearly fill a grid of times by groups, with one to a cell."""
    group = ["series", *key]
    # Later rows were sampled because they share a time, so only the first ones show how usual that is.
    rows = rows.filter("is_first")
    rows = rows.filter(pl.struct(key).n_unique().over("series") > 1)
    # Exports that overlap repeat all the rows of a time equally often. Trades repeat a price only by chance.
    copies = rows.select(pl.len().over(*group, "time", "value")).to_series()
    if rows.with_columns(copies=copies).n_unique([*_TICK, "copies"]) == rows.n_unique(_TICK):
        rows = rows.unique([*group, "time", "value"])
    if rows.is_empty() or rows.n_unique([*group, "time"]) < 0.95 * len(rows):
        return False
    ranked = rows.with_columns(
        rank=pl.col("time").rank("dense").over("series"), time_count=pl.col("time").n_unique().over("series")
    )
    # A source may start late or end early, but a group that lasts only a moment is an order or a batch.
    lifetime = pl.max_horizontal(pl.col("rank").max() - pl.col("rank").min() + 1, pl.col("time_count").first() / 2)
    grid_cells = ranked.group_by(group).agg(lifetime=lifetime).select(pl.sum("lifetime")).item()
    shared_count = rows.select(pl.struct(_TICK).is_duplicated().sum()).item()
    return bool(len(rows) >= 0.8 * grid_cells and shared_count >= 0.7 * len(rows))


def _groups_seldom_collide(rows: pl.DataFrame, shared: pl.DataFrame, key: list[str]) -> bool:
    """Returns whether two rows of one group share a time far less often than if groups were assigned at random.

    Some group must also share most of its times, or the hour that repeats when clocks go back would make two sources.
    """

    def count_pairs(columns: list[str]) -> pl.Series:
        """Counts, for each series, the pairs of rows that agree in these columns."""
        sizes = shared.group_by(columns).agg(size=pl.len().cast(pl.Float64))
        pairs = (pl.col("size") * (pl.col("size") - 1)).sum() / 2
        return sizes.group_by("series").agg(pairs=pairs).sort("series")["pairs"]

    same_group_probability = count_pairs(["series", *key]) / count_pairs(["series"])
    expected = (count_pairs(_TICK) * same_group_probability).sum()
    observed = count_pairs([*_TICK, *key]).sum()
    marked = rows.with_columns(is_shared=_values_differ())
    groups = marked.group_by("series", *key).agg(shared=pl.col("is_shared").sum(), rows=pl.len())
    mostly_shares = (groups["shared"] >= 3) & (2 * groups["shared"] >= groups["rows"])
    return bool(expected >= 3 + 4 * observed and mostly_shares.any())


def _levels_differ(rows: pl.DataFrame, shared: pl.DataFrame, key: list[str]) -> bool:
    """Returns whether the groups differ at one time by more than a few steps of one group, and by more than 1%.

    The second condition allows for the spread between a bid and an ask.
    """
    value = pl.col("value")
    group = ["series", *key]
    recurring = rows.filter(pl.len().over(group) > 1).sort("time", maintain_order=True)
    step = recurring.select(value.diff().over(group).abs().mean()).item()
    means = recurring.join(shared, _TICK, "semi").group_by(*_TICK, *key).agg(value.mean())
    means = means.filter(pl.len().over(_TICK) > 1)
    if means.is_empty():
        return False
    difference = means.select(2 * (value - value.mean().over(_TICK)).abs().mean()).item()
    magnitude = means.select(value.abs().mean()).item()
    return bool(difference > max(3 * step, magnitude / 100))
