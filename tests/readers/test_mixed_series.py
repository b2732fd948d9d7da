"""Rows that share a time and differ in a column are never averaged silently."""

import random

import pytest

from tercet.readers import read_attributes
from tercet.readers.annotations import read_label_changes
from tercet.schemas.settings import Columns, Feed

LEVELS = {("hall", "co2"): 400, ("hall", "heat"): 20, ("roof", "co2"): 380, ("roof", "heat"): 5}


def readings(header="time,room,kind,value", by_time=False):
    rows = [(1_700_000_000 + 60 * n, *names, level + n) for names, level in LEVELS.items() for n in range(30)]
    return "\n".join([header, *(",".join(map(str, row)) for row in (sorted(rows) if by_time else rows))])


def opens(result):
    return {row["series"]: (float(row["open"]), int(row["count"])) for row in result.rows}


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("first", ["room", "sensor", "series"])
def test_text_columns_that_tell_rows_apart_name_the_series(bars, small_chunks, first, by_time):
    result = bars(readings(f"time,{first},kind,value", by_time), step="1y")
    assert opens(result) == {"/".join(names): (level, 30) for names, level in LEVELS.items()}
    assert f"series from '{first}', 'kind'" in result.err


def test_a_choice_that_leaves_series_mixed_is_refused(bars):
    assert "give --series room,kind" in bars(readings(), "--series", "room").error
    assert "--merge-rows" in bars(readings(), "--name", "house").error
    assert len(opens(bars(readings(), "--series", "kind,room", step="1y"))) == 4
    assert opens(bars(readings(), "--merge-rows", step="1y")) == {"default": (400, 120)}


def test_sensors_that_seldom_share_a_time_are_refused(bars):
    rows = [
        f"{1_700_000_000 + every * n},{name},{level + n % 3}"
        for name, every, level in (("a", 7, 1), ("b", 11, 90))
        for n in range(40)
    ]
    assert "differ in 'probe'" in bars("\n".join(["time,probe,value", *rows])).error


def test_series_that_were_exported_twice_are_still_told_apart(bars):
    rows = [f"2024-01-{day},{room},{day * size % 7}\n" for day in range(10, 30) for room, size in [("a", 2), ("b", 3)]]
    assert set(opens(bars("time,room,value\n" + "".join(rows * 2), step="1y"))) == {"a", "b"}


def test_a_few_rows_are_enough_to_split_series(bars):
    assert len(opens(bars("time,room,value\n2024-01-13,a,1\n2024-01-13,b,9\n2024-01-13,c,5\n2024-01-14,a,1\n"))) == 3


def test_a_column_of_numbered_series_is_refused(bars):
    rows = [f"2024-01-{day},{store},{day * store}" for day in range(10, 20) for store in (1, 2, 3)]
    assert "give --series store" in bars("\n".join(["time,store,value", *rows])).error


def test_trades_stay_one_series(bars):
    rng = random.Random(0)
    price = 100.0
    rows = []
    for number in range(900):
        price += rng.gauss(0, 0.1)
        rows.append(f"{1_700_000_000 + number // 3},t{number},{rng.choice(['buy', 'sell'])},{price:.2f}")
    result = bars("\n".join(["time,id,side,price", *rows]), step="1y")
    assert [row["count"] for row in result.rows] == ["900"]
    assert "differ in 'side', but move as one" in result.err


@pytest.mark.parametrize("columns", [["size"], ["side"], ["order"], ["venue", "side", "condition"]], ids=" ".join)
@pytest.mark.parametrize("volatility", [0, 0.01])
def test_random_properties_of_trades_do_not_split_a_series(bars, columns, volatility):
    rng = random.Random(1)
    middle = 100.0
    rows = []
    for number, second in enumerate(sorted(rng.choices(range(700), k=1000))):
        middle += rng.gauss(0, volatility)
        trade = {
            "side": rng.choice(["buy", "sell"]),
            "size": str(rng.randrange(300)),
            "order": f"o{number // 3}",
            "venue": rng.choice("ABCDEFGHIJKL"),
            "condition": rng.choice("WXYZ"),
        }
        price = middle + 0.25 * (trade["side"] == "buy")
        rows.append(",".join([str(1_700_000_000 + second), *map(trade.get, columns), f"{price:.2f}"]))
    result = bars("\n".join([",".join(["time", *columns, "price"]), *rows]), step="1y")
    assert [row["count"] for row in result.rows] == ["1000"]


@pytest.mark.parametrize(("before", "after"), [("ok", "ok"), ("", ""), ("summer", "winter")])
def test_one_repeated_time_is_accepted(bars, before, after):
    marks = [before] * 20 + [after if after != before else "corrected"] + [after] * 20
    rows = (f"{1_700_000_000 + 60 * (n - (n >= 20))},{mark},{20 + n * 7 % 5}\n" for n, mark in enumerate(marks))
    assert opens(bars("time,status,value\n" + "".join(rows), step="1y")) == {"default": (20, 41)}


@pytest.mark.parametrize(
    ("header", "names"),
    [("depth", ["0.5", "2.5"]), ("issued", ["2023-01-01", "2023-02-01"]), ("store,item", ["1,1", "1,2", "2,1", "2,2"])],
)
def test_numbers_and_dates_that_name_series_are_refused(bars, header, names):
    rows = [f"2024-01-{day},{name},{day + index}" for day in range(10, 20) for index, name in enumerate(names)]
    assert f"give --series {header}." in bars("\n".join([f"time,{header},value", *rows])).error


def test_sensors_whose_times_are_cut_to_the_minute_are_refused(bars):
    rows = (
        f"{1_700_000_000 + n // 6 * 60},{name},{level + n % 3}\n"
        for n in range(60)
        for name, level in [("a", 10), ("b", 90)]
    )
    assert "differ in 'probe'" in bars("time,probe,value\n" + "".join(rows)).error


def test_a_reading_that_is_repeated_with_another_remark_is_one_series(bars):
    content = "time,sky,value\n" + "".join(f"2024-01-{d},{sky},{d}\n" for d in range(10, 20) for sky in ("fog", "rain"))
    assert (opens(bars(content, step="1y")), bars(content).err) == ({"default": (10, 20)}, "")


def test_remarks_whose_readings_seldom_differ_are_one_series(bars):
    rows = [(n, "fog", n * 7 % 50) for n in range(60)] + [(n, "rain", n * 7 % 50 + (n == 8)) for n in range(0, 60, 2)]
    result = bars("time,sky,value\n" + "".join(f"{1_700_000_000 + n},{sky},{v}\n" for n, sky, v in rows), step="1y")
    assert opens(result) == {"default": (0, 90)}


def test_gauges_that_mostly_agree_are_still_two_series(bars):
    rows = (f"{1_700_000_000 + n},{name},{int(n == 9 and name == 'b')}\n" for n in range(40) for name in "ab")
    assert opens(bars("time,gauge,value\n" + "".join(rows), step="1y")) == {"a": (0, 40), "b": (0, 40)}


def test_labels_and_attributes_go_by_the_same_names(tmp_path):
    path = tmp_path / "a.csv"
    header, *rows = readings().splitlines()
    path.write_text("\n".join([f"{header},state", *(f"{row},on" for row in rows)]))
    names = {"/".join(names) for names in LEVELS}
    assert {name for name, _, _ in read_label_changes([path], Columns(), Feed(), "state")} == names
    assert set(read_attributes([path], Columns(), ["state"])) == names


def test_names_that_look_the_same_are_one_series(bars):
    names = ["Café Nord", "Café\u00a0Nord", "Cafe\u0301 Nord", "\u200bCafé\u202fNord "]
    content = "time,series,value\n" + "".join(f"2024-01-1{day},{name},1\n" for day, name in enumerate(names))
    assert opens(bars(content, step="1y")) == {"Café Nord": (1, 4)}


@pytest.mark.parametrize("name", ["Hall  West", "Hall\tWest", "Hall West\0"])
def test_names_that_differ_only_in_white_space_get_a_warning(bars, name):
    assert "look alike" in bars(f"time,series,value\n2024-01-13,Hall West,1\n2024-01-14,{name},2\n").err
