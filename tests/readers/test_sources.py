"""The same data gives the same ticks from any container, layout, order or frame."""

import bz2
import gzip
import io
import lzma
import random
import sys
import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from xopen import xopen

from tercet.readers import read_attributes, read_ticks
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Columns, Feed

CLEAN = "time,series,value\n2024-01-13T09:30:00Z,Zürich,1.5\n2024-01-13T14:05:00Z,Genève,0.1234567890123\n"
FRAME = pl.read_csv(CLEAN.encode(), try_parse_dates=True)


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inside.csv", CLEAN)


def zstd(buffer):
    with xopen(buffer, "wb", format="zst", threads=0) as stream:
        stream.write(CLEAN.encode())


def workbook(buffer):
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yy hh:mm", "remove_timezone": True}) as book:
        book.add_worksheet("Cover").write_row(0, 0, ["Contents", "Readings"])
        sheet = book.add_worksheet("Data")
        for number, row in enumerate([["Readings of 2024"], [], FRAME.columns, *FRAME.rows()]):
            sheet.write_row(number + 1, 1, row)


PACKED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": written(zstd),
    "zip": written(zipped),
    "parquet": written(FRAME.write_parquet),
    "json lines": gzip.compress(written(FRAME.write_ndjson)),
    "excel": written(workbook),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
}


@pytest.mark.parametrize("kind", PACKED)
def test_every_container_gives_the_same_bars(bars, kind):
    assert bars(PACKED[kind]).rows == bars(CLEAN).rows


@pytest.mark.parametrize("kind", ["gzip", "bzip2", "xz", "zstd"])
def test_a_damaged_archive_is_refused(bars, kind):
    assert "cannot read export" in bars(PACKED[kind][:10] + b"\xff" * 200).error


def test_a_sheet_and_an_encoding_can_be_named(bars):
    assert "one of Cover, Data" in bars(PACKED["excel"], "--sheet", "Other").error
    assert "no rows" in bars(PACKED["excel"], "--sheet", "cover").error
    assert bars("time,series,value\n1700,東京,1\n".encode("sjis"), "--encoding", "sjis").rows[0]["series"] == "東京"


def test_a_file_that_begins_in_ascii_is_read_as_utf8(bars):
    rows = "".join(f"2024-01-13T09:30:00Z,Basel,{number}\n" for number in range(3000))
    result = bars(f"time,series,value\n{rows}2024-01-13T09:30:00Z,Zürich,1\n")
    assert [row["series"] for row in result.rows] == ["Basel", "Zürich"]
    assert result.err == ""


def test_standard_input_can_be_read_twice(bars, tercet, monkeypatch):
    content = "time,value\n13/01/2024,2\n15/01/2024,1\n14/01/2024,3\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content.encode()))))
    assert tercet("bars", "-", "--step", "1d").rows == bars(content, step="1d").rows


def test_a_glob_joins_files_or_makes_each_a_series(tercet, tmp_path):
    for name, value in (("a", 1), ("b", 3)):
        (tmp_path / f"{name}.csv").write_text(f"time,value\n2024-01-13,{value}\n2024-01-14,{value}\n")
    assert "--name '{file}'" in tercet("bars", "*.csv", "--step", "1y").error
    joined = tercet("bars", "*.csv", "--step", "1y", "--merge-rows")
    assert [(row["count"], row["mean"]) for row in joined.rows] == [("4", "2.0")]
    apart = tercet("bars", "*.csv", "--step", "1y", "--name", "{file}")
    assert ([(row["series"], row["mean"]) for row in apart.rows], apart.err) == ([("a", "1.0"), ("b", "3.0")], "")
    assert "no such file" in tercet("bars", "*.tsv", "--step", "1y").error


LONG = "time,series,value\n2021,a,1\n2022,a,2\n2023,a,3\n2021,b,4\n2023,b,6\n"


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("year,a,b\n2021,1,4\n2022,2,\n2023,3,6\n", ["--value", "*"]),
        ("year,a,c,b\n2021,1,0,4\n2022,2,0,\n2023,3,0,6\n", ["--value", "a,b"]),
        ("Source,Bank\n\nCountry,Unit,2021,2022,2023\na,t,1,2,3\nb,t,4,..,6\n", []),
        (LONG.replace("series", "Symbol"), []),
        (LONG.replace("series", "place"), []),
        (LONG.replace("series", "place"), ["--series", "PLACE"]),
    ],
)
def test_wide_and_long_layouts_give_the_same_bars(bars, content, flags):
    assert bars(content, *flags).rows == bars(LONG).rows


def test_a_column_for_each_month_is_unpivoted(bars):
    content = "Year,Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec,Annual\n2023,1,2,3,4,5,6,7,8,9,10,11,12,78\n"
    assert bars(content).closes == [(f"2023-{month:02}-01T00:00:00Z", month) for month in range(1, 13)]


def test_names_stay_text_in_a_spreadsheet_and_come_back(bars):
    first = bars('time,series,value\n2021,=1+1,1\n2021,@a,2\n2021,-b,3\n2021,"c,d",4\n2021,007,5\n')
    assert [row["series"] for row in first.rows] == ["'-b", "007", "'=1+1", "'@a", "c,d"]
    assert bars(first.out).out == first.out


@pytest.mark.parametrize("order", ["by time", "by series", "newest first", "shuffled"])
@pytest.mark.parametrize("kind", ["write_csv", "write_parquet", "write_ndjson"])
def test_a_large_file_in_any_order_gives_the_bars_of_its_sorted_rows(bars, small_chunks, order, kind):
    rng = random.Random(1)
    rows = [(1_700_000_000 + 10 * (number // 4), rng.choice("cab"), rng.randrange(99)) for number in range(300)]
    if order == "shuffled":
        rows[20:] = rng.sample(rows[20:], 280)
    stored = {"by series": sorted(rows, key=lambda row: row[1]), "newest first": rows[::-1]}.get(order, rows)
    expected = {}
    for time, name, value in sorted(rows, key=lambda row: (row[1], row[0])):
        expected.setdefault((name, time // 60), []).append(value)
    frame = pl.DataFrame(stored, ["time", "series", "value"], orient="row")
    printed = bars(written(getattr(frame, kind)), step="1m").rows
    assert [(row["series"], float(row["open"]), float(row["close"]), int(row["count"])) for row in printed] == [
        (name, values[0], values[-1], len(values)) for (name, _), values in expected.items()
    ]


def test_covariates_are_aggregated_beside_the_value(bars):
    result = bars(
        "time,value,Rain\n1700000000,1,2\n1700000001,,3\n1700000002,3,n/a\n", "--channels", "rain:sum", step="1h"
    )
    assert [(row["mean"], row["count"], row["rain"]) for row in result.rows] == [("2.0", "2", "5.0")]


MOMENTS = [datetime(2024, 1, 13, hour, tzinfo=UTC) for hour in (9, 10, 11)]


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"time": MOMENTS, "value": [1, None, 3]}),
        pl.LazyFrame({"at": MOMENTS, "reading": [{"value": 1.0}, {"value": np.nan}, {"value": 3.0}]}),
        pd.DataFrame({"time": [moment.isoformat() for moment in MOMENTS], "value": pd.array([1, None, 3], "Int64")}),
        pd.DataFrame({"value": [1, None, 3]}, pd.DatetimeIndex(MOMENTS).tz_convert("Asia/Tokyo")),
        pd.Series([1, None, 3], pd.DatetimeIndex(MOMENTS).tz_localize(None).as_unit("s")),
    ],
)
def test_pandas_and_polars_frames_are_read(frame):
    names, ticks, named = read_ticks([frame], Columns(), Feed())
    assert (names, named, ticks.values.tolist()) == (["default"], False, [[1], [3]])
    assert ticks.time_us.tolist() == [1705136400_000000, 1705143600_000000]


def test_attributes_must_be_fixed():
    frame = pl.DataFrame({"series": ["a", "a", "b"], "Region": ["n", None, "s"], "lane": [1, 2, 1]})
    assert read_attributes([frame], Columns(series="lane"), []) == {}
    assert read_attributes([frame], Columns(), ["region"]) == {"a": ["region=n"], "b": ["region=s"]}
    with pytest.raises(TercetError, match="'lane' is not fixed"):
        read_attributes([frame], Columns(), ["lane"])
