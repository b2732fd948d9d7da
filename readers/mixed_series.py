"""Finds columns that tell apart rows with one time, which would otherwise be averaged as one series."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import polars as pl

from .cells import CellKind
from .formats import reading
from .rows import RowReader

_FIRST_ROWS = 20_000
_ENOUGH_SHARED_ROWS = 5000
_MOST_CANDIDATES = 40
_FEW_NAMES = 20
_TICK = ["series", "time"]


class Verdict(Enum):
    SPLIT = auto()
    """Each name reports once a time, at nearly all the times of the others."""
    ASK = auto()
    """The names look like separate sources, but not beyond doubt."""
    WARN = auto()
    """The rows measure one thing, as a market's buys and sells do."""


class Mixture(NamedTuple):
    columns: list[str]
    verdict: Verdict


def find_mixture(parts: Sequence[RowReader]) -> Mixture | None:
    """Reads the sources again, but only until it has seen enough rows that share a time."""
    texts = _spare_columns(parts, CellKind.TEXT)
    others = _spare_columns(parts, CellKind.NUMBER) + _spare_columns(parts, CellKind.DATE)
    if not texts and not others:
        return None
    rows = pl.concat(_sample(parts, texts + others, whole=bool(texts)))
    shared = rows.filter(pl.col("value").n_unique().over(_TICK) > 1)
    if shared.is_empty():
        return None
    text_key = _key(shared, _labels(rows, texts))
    for key in filter(None, [text_key, _key(shared, _labels(rows, texts + others))]):
        if verdict := _verdict(rows, shared, key, is_text=key is text_key):
            break
    else:
        if not text_key:
            return None
        key = text_key
        verdict = Verdict.ASK if _levels_differ(rows, shared, key) else Verdict.WARN
    return Mixture([name.removeprefix("_") for name in rows.columns if name in key], verdict)


def _verdict(rows: pl.DataFrame, shared: pl.DataFrame, key: list[str], is_text: bool) -> Verdict | None:
    """None unless the names behave as sources do, which report once a time."""
    if _is_panel(rows, key):
        is_named = not shared.select(pl.all_horizontal(pl.col(key).is_null()).any()).item()
        return Verdict.SPLIT if is_text and is_named else Verdict.ASK
    if not _report_once_a_time(rows, shared, key):
        return None
    # A number may only count the rows within their second.
    return Verdict.ASK if is_text or _levels_differ(rows, shared, key) else Verdict.WARN


def _spare_columns(parts: Sequence[RowReader], kind: CellKind) -> list[str]:
    """Those that every source has, and that have no role."""
    names = [[part.table.name(i) for i in part.table.of_kind(kind) if i not in part.used] for part in parts]
    return [name for name in names[0][:_MOST_CANDIDATES] if all(name in others for others in names)]


def _sample(parts: Sequence[RowReader], names: list[str], whole: bool) -> Iterator[pl.DataFrame]:
    """The first rows, later ones at their times, and those that share a time with their neighbours."""
    first_times = None
    shared = 0
    for part in parts:
        with reading(part.table.label):
            extra = {f"_{name}": part.table.find(name, "--series") for name in names}
        cells = [pl.col(name).str.strip_chars().replace("", None) for name in extra]
        for frame in part.frames(extra):
            frame = frame.select(pl.col("series").cast(pl.String), "time", *cells, value="0").drop_nulls("value")
            if first_times is None:
                first_times = frame["time"].head(_FIRST_ROWS).unique().implode()
            is_repeat = pl.struct(_TICK).is_duplicated()
            frame = frame.with_columns(is_first=pl.col("time").is_in(first_times))
            frame = frame.filter(pl.col("is_first") | is_repeat).head(10 * _FIRST_ROWS)
            yield frame
            shared += frame.select(is_repeat.sum()).item()
            if shared >= _ENOUGH_SHARED_ROWS or not whole:
                part.table.forget_sample()
                return
        part.table.forget_sample()


def _labels(rows: pl.DataFrame, names: list[str]) -> list[str]:
    """The columns whose cells recur, as names do and notes or ids do not. Those with the fewest come first."""
    most = max(len(rows) / 2, min(len(rows) - 1, _FEW_NAMES), 2) if rows["time"].n_unique() > 1 else len(rows)
    counts = {f"_{name}": rows[f"_{name}"].n_unique() for name in names}
    return sorted((name for name, count in counts.items() if 1 < count <= most), key=counts.__getitem__)


def _key(shared: pl.DataFrame, candidates: list[str]) -> list[str]:
    """As few of the columns as tell the most rows apart. Of two that do equally well, the earlier."""
    key: list[str] = []
    told = shared.n_unique(_TICK)
    while len(key) < len(candidates):
        counts = {name: shared.n_unique([*_TICK, *key, name]) for name in candidates if name not in key}
        best = max(counts, key=counts.__getitem__)
        if counts[best] == told or (key and told >= 0.95 * len(shared)):
            break
        key.append(best)
        told = counts[best]
    return key


def _is_panel(rows: pl.DataFrame, key: list[str]) -> bool:
    """Whether the rows nearly fill a table with a row for each time and a column for each name, one to a cell."""
    name = ["series", *key]
    # Later rows were chosen because they share a time, so only the first ones tell how usual that is.
    rows = rows.filter("is_first")
    rows = rows.filter(pl.struct(key).n_unique().over("series") > 1)
    # Exports that overlap repeat all the rows of a time. Trades repeat a price as it happens.
    copies = rows.select(pl.len().over(*name, "time", "value")).to_series()
    if rows.with_columns(copies=copies).n_unique([*_TICK, "copies"]) == rows.n_unique(_TICK):
        rows = rows.unique([*name, "time", "value"])
    if rows.is_empty() or rows.n_unique([*name, "time"]) < 0.95 * len(rows):
        return False
    place = pl.col("time").rank("dense").over("series")
    places = rows.with_columns(place=place, times=pl.col("time").n_unique().over("series"))
    # A source may start late or end early, but a name that lasts only a moment is an order's or a batch's.
    life = pl.max_horizontal(pl.col("place").max() - pl.col("place").min() + 1, pl.col("times").first() / 2)
    cells = places.group_by(name).agg(life=life).select(pl.sum("life")).item()
    shared_rows = rows.select(pl.struct(_TICK).is_duplicated().sum()).item()
    return bool(len(rows) >= 0.8 * cells and shared_rows >= 0.7 * len(rows))


def _report_once_a_time(rows: pl.DataFrame, shared: pl.DataFrame, key: list[str]) -> bool:
    """Whether a name meets itself at one time far less often than it would if names fell on rows by chance.

    Some name must also mostly share its times. The hour that repeats when clocks go back does not make two sources.
    """

    def pairs(groups: list[str]) -> pl.DataFrame:
        sizes = shared.group_by(groups).agg(size=pl.len().cast(pl.Float64))
        return sizes.group_by("series").agg(pairs=(pl.col("size") * (pl.col("size") - 1)).sum() / 2).sort("series")

    chance = pairs(["series", *key])["pairs"] / pairs(["series"])["pairs"]
    expected = (pairs(_TICK)["pairs"] * chance).sum()
    met = pairs([*_TICK, *key])["pairs"].sum()
    marked = rows.with_columns(is_shared=pl.col("value").n_unique().over(_TICK) > 1)
    names = marked.group_by("series", *key).agg(shared=pl.col("is_shared").sum(), rows=pl.len())
    has_partner = ((names["shared"] >= 3) & (2 * names["shared"] >= names["rows"])).any()
    return bool(expected >= 3 + 4 * met and has_partner)


def _levels_differ(rows: pl.DataFrame, shared: pl.DataFrame, key: list[str]) -> bool:
    """Whether the names differ at one time by more than a few steps of one name, and by more than a price's spread."""
    value = pl.col("value")
    name = ["series", *key]
    recurring = rows.filter(pl.len().over(name) > 1).sort("time", maintain_order=True)
    step = recurring.select(value.diff().over(name).abs().mean()).item()
    means = recurring.join(shared, _TICK, "semi").group_by(*_TICK, *key).agg(value.mean())
    means = means.filter(pl.len().over(_TICK) > 1)
    if means.is_empty():
        return False
    between, size = means.select(
        between=2 * (value - value.mean().over(_TICK)).abs().mean(), size=value.abs().mean()
    ).row(0)
    return bool(between > max(3 * step, size / 100))
