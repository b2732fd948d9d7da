"""A mistyped year is left out, with a warning. Real gaps, sparse series and unsorted rows lose nothing."""

import random

import pandas as pd
import pytest

from tercet.readers import read_ticks
from tercet.schemas.settings import Columns, Feed


def times(count, every="D", start="2021-03-01"):
    return list(pd.date_range(start, periods=count, freq=every))


def mistyped(stamps, years_by_row):
    return [stamp.replace(year=years_by_row.get(row, stamp.year)) for row, stamp in enumerate(stamps)]


def table(stamps):
    return "time,value\n" + "".join(f"{stamp},{row}\n" for row, stamp in enumerate(stamps))


def shuffled(stamps):
    return random.Random(3).sample(stamps, len(stamps))


def rows_read(result):
    return sorted(int(value) for _, value in result.closes)


@pytest.mark.parametrize(("count", "every"), [(200, "B"), (300, "min"), (12, "W")])
@pytest.mark.parametrize("year", [2012, 2020, 2022, 2201])
@pytest.mark.parametrize("position", [0, 1, 7, -1])
def test_one_mistyped_year_is_left_out_with_a_warning(bars, count, every, year, position):
    row = position % count
    result = bars(table(mistyped(times(count, every), {row: year})))
    assert rows_read(result) == [other for other in range(count) if other != row]
    assert f"left out 1 row far in time from the rest (line {row + 2}, {year}-" in result.err


@pytest.mark.parametrize(
    ("stamps", "years"),
    [
        (times(400), {50: 2041, 51: 2041, 52: 2041}),
        (times(400), {0: 2012, 100: 2102, 101: 2031, 399: 2202}),
        (times(400), {397: 2040, 398: 2040, 399: 2040}),
        (times(400)[::-1], {0: 2032, 200: 2012}),
        (times(400), {330: 2023}),
        (times(400), {10: 2032, 30: 2032, 50: 2032}),
        (times(60, "MS"), {59: 2062}),
        (times(40, "YS", "1980"), {11: 2091}),
        (shuffled(times(400)), {9: 2042, 77: 1921}),
    ],
)
def test_several_mistyped_years_are_left_out_in_any_order(bars, small_chunks, stamps, years):
    result = bars(table(mistyped(stamps, years)))
    assert rows_read(result) == [row for row in range(len(stamps)) if row not in years]
    assert result.err.count("left out") == 1


def test_a_large_shuffled_file_is_summarised(bars, small_chunks, monkeypatch):
    monkeypatch.setattr("tercet.readers.far_rows._MAX_RUNS", 8)
    assert rows_read(bars(table(mistyped(shuffled(times(700)), {0: 2077})))) == list(range(1, 700))


@pytest.mark.parametrize("order", [list, shuffled, lambda stamps: stamps[::-1]])
@pytest.mark.parametrize(
    "stamps",
    [
        times(300) + times(20, start="2040-01-01"),
        times(300) + times(1, start="2024-06-17"),
        times(365) + times(3, start="2023-03-01"),
        times(100) + times(1, start="2022-09-09") + times(100, start="2024-01-01"),
        times(300) + times(12, "YS", "2023"),
        times(1, start="1950") + times(21, "YS", "2000"),
        times(8, "10YS", "1900"),
        [pd.Timestamp(2001, 1, 1) + pd.Timedelta(days=3**power) for power in range(9)],
        times(1, start="1990") + times(2),
    ],
)
def test_gaps_and_sparse_series_lose_nothing(bars, stamps, order):
    assert rows_read(bars(table(order(stamps)))) == list(range(len(stamps)))


def test_a_doubtful_row_is_kept_with_a_warning(bars):
    assert "kept 1 row far in time from the rest (line 302" in bars(table(times(300) + times(1, start="2024-06"))).err


def test_each_series_has_its_own_span(bars):
    spans = {
        "old": times(50, start="1995") + times(1),
        "new": times(300),
        "brief": times(2, start="2050"),
        "typed": mistyped(times(50), {20: 1995}),
    }
    content = "time,series,value\n" + "".join(f"{t},{name},1\n" for name, own in spans.items() for t in own)
    counts = pd.Series([row["series"] for row in bars(content).rows]).value_counts()
    assert counts.to_dict() == {"old": 51, "new": 300, "brief": 2, "typed": 49}


def test_a_row_of_several_series_counts_once(bars):
    content = "time,a,b\n" + "".join(f"{stamp},1,2\n" for stamp in mistyped(times(30), {9: 2051}))
    result = bars(content, "--value", "*")
    assert len(result.rows) == 58
    assert "left out 1 row" in result.err


def test_read_ticks_and_init_leave_out_far_rows_unless_told_to_keep_them(tercet, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(table(mistyped(times(30), {9: 2051})))
    assert len(read_ticks([path], Columns(), Feed()).ticks) == 29
    assert len(read_ticks([path], Columns(far_rows="keep"), Feed()).ticks) == 30
    assert "29 ticks of 1 series, about 1d apart, from 2021-03-01T00:00:00Z to 2021-03-30" in tercet("init", path).err


@pytest.mark.parametrize(
    ("stamps", "years"),
    [
        (times(800), {308: 2021, 400: 2021}),
        (times(800)[::-1], {300: 2021}),
        (times(2000, "h"), dict.fromkeys(range(96, 120), 2042)),
    ],
    ids=["among other rows", "newest first", "a day of hours"],
)
def test_rows_that_would_fill_their_gap_in_another_year_are_left_out(bars, small_chunks, stamps, years):
    result = bars(table(mistyped(stamps, years)))
    assert rows_read(result) == [row for row in range(len(stamps)) if row not in years]
    assert {row["count"] for row in result.rows} == {"1"}


def test_dates_that_are_sorted_as_text_lose_nothing(bars):
    stamps = sorted(times(300, "B"), key=lambda stamp: stamp.strftime("%m/%d/%Y"))
    assert rows_read(bars(table(stamps))) == list(range(300))
