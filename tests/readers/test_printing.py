"""What `tercet bars` prints is safe to look at, and reads back as the same bars."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.cli.console import print_records, printable_streams
from tercet.readers import read_backfill
from tercet.schemas.settings import Columns, Layout
from tercet.schemas.text import from_cell, to_cell

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202eb"


def test_names_and_headers_cannot_act_on_a_terminal_or_a_spreadsheet(bars):
    content = f"time,series,value,=cmd|x,{HOSTILE}\n2024-03-13,{HOSTILE},1,2,3\n"
    flags = ["--channels", f"=cmd|x,{HOSTILE}"]
    result = bars(content, *flags)
    assert result.out.replace("\n", "").isprintable()
    assert ",count,'=cmd|x,a\\u001b]0;" in result.out
    assert bars(result.out, *flags).out == result.out


@settings(max_examples=200, derandomize=True)
@given(st.text("a '=-\t\n\r\x1b\x9b\\"))
def test_a_cell_reads_back_as_its_text(text):
    assert from_cell(to_cell(text)) == text
    assert not {"\x1b", "\x9b", "\r"} & set(to_cell(text))
    assert not to_cell(text).lstrip().startswith(("=", "-"))


def test_records_and_messages_cannot_act_on_a_terminal(capsys):
    with printable_streams():
        print_records([{"series": HOSTILE}])
        print(f"{HOSTILE}\rover")
    record, message = capsys.readouterr().out.removesuffix("\n").split("\n")
    assert (record + message).isprintable()
    assert json.loads(record) == {"series": HOSTILE}


@pytest.mark.parametrize("step", ["1h", "4h"])
def test_printed_bars_keep_every_field(bars, small_chunks, step):
    rng = np.random.default_rng(0)
    ticks = "time,series,value,rain,count\n" + "".join(
        f"{1_700_000_000 + 700 * n},{'ab'[n % 2]},{'' if 30 < n < 50 else rng.integers(99)},{n % 5},{n}\n"
        for n in range(120)
    )
    flags = ["--channels", "rain:sum,count:max"]
    again = bars(bars(ticks, *flags, step="1h").out, *flags, step=step).rows
    for row, wanted in zip(again, bars(ticks, *flags, step=step).rows, strict=True):
        assert float(row.pop("mean") or 0) == pytest.approx(float(wanted.pop("mean") or 0))
        assert row == wanted


def test_a_backfill_keeps_a_candle(tmp_path):
    path = tmp_path / "candles.csv"
    path.write_text("Date,Open,High,Low,Close\n2024-03-13,2,9,1,4\n")
    table, last_ticks_us = read_backfill([path], Columns(), Layout(layers="1d,1d,1d"))
    assert table.bars.without_marks().values.tolist() == [[1, 4, 2, 9, 1, 4]]
    assert last_ticks_us is None


def test_a_backfill_of_ticks_knows_where_each_series_ends(tmp_path):
    rows = [f"{1_700_000_000 + 60 * n},b,1" for n in range(20)] + ["3700000000,b,1", "1700000007,a,1"]
    (tmp_path / "ticks.csv").write_text("\n".join(["time,series,value", *rows]))
    _, last_ticks_us = read_backfill([tmp_path / "ticks.csv"], Columns(), Layout(layers="1d,1d,1d"))
    assert last_ticks_us.tolist() == [1_700_000_007_000000, 1_700_001_140_000000]


def test_an_error_cannot_act_on_a_terminal(tercet):
    assert tercet("bars", HOSTILE, "--step", "1d").error.isprintable()
