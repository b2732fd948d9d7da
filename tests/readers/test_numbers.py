"""Numbers in any usual format are parsed, and ambiguous ones are refused."""

import pytest


def table(*cells, separator="\t"):
    rows = [("time", "value"), *((1_700_000_000 + number, f'"{cell}"') for number, cell in enumerate(cells))]
    return "".join(f"{time}{separator}{cell}\n" for time, cell in rows)


def values(result):
    return [value for _, value in result.closes]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12,345,678", "1,23,456.5"], [1234.5, 12345678, 123456.5]),
        (["1.234,5", "1.234", "0,5"], [1234.5, 1234, 0.5]),
        (["1'234.5", "1 234"], [1234.5, 1234]),
        (["(12.5)", "12.5-", "\u221212.5", "+1", " 2 "], [-12.5, -12.5, -12.5, 1, 2]),
        (["$5", "-$5", "5 €", "3.5%"], [5, -5, 5, 3.5]),
        (["162.58K", "1.5M", "2B"], [162580, 1.5e6, 2e9]),
        (["1,5E-3", "\uff11\uff12"], [0.0015, 12]),
        (["987", "1,230"], [987, 1230]),
        (["987", "1.230"], [987, 1230]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["TRUE", "false"], [1, 0]),
        (["1", "NA", "#DIV/0!", "-", "inf", "NaN", "2"], [1, 2]),
    ],
)
def test_a_number_format_is_parsed(bars, cells, expected):
    assert values(bars(table(*cells))) == expected


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_decimal_mark_needs_the_flag(bars, cell, separator):
    content = table(cell, separator=separator)
    assert "--decimal" in bars(content).error
    assert {values(bars(content, "--decimal", mark))[0] for mark in ("point", "comma")} == {1234, 1.234}


def test_another_column_or_the_last_row_decides_the_decimal_mark(bars, small_chunks):
    assert values(bars("time;value;other\n2024-01-13;1.234;2,5\n")) == [1234]
    assert values(bars(table(*["1,234"] * 50, "2,5")))[0] == 1.234
    assert values(bars(table(*["1,234"] * 50, "2.5")))[0] == 1234


def test_a_column_that_changes_its_mark_is_refused(bars):
    assert "'2,5'" in bars(table("1.5", "1.25", "2,5")).error
    assert "'2.5'" in bars(table("1,5", "1,25", "2.5")).error


def test_a_sentinel_gets_a_warning_until_it_is_declared_missing(bars):
    content = table(*range(10), "999.0")
    assert "--missing=999" in bars(content).err
    assert values(bars(content)) == [*range(10), 999]
    assert values(bars(content, "--missing=999")) == list(range(10))
    assert values(bars(table(1, "<0.5"), "--missing", "<0.5")) == [1]


@pytest.mark.parametrize(
    ("real", "codes"),
    [
        (range(10), [-200] * 3),
        ([*range(10), -200], []),
        (range(-5, 5), [-999.9, -9999]),
        ([*range(-90, -80), -99], []),
        ([*range(10), *[-100] * 3], []),
        ([*range(-150, 300, 5), *[-500] * 3], []),
        ([*range(0, 5000, 500), *[-200] * 3], []),
    ],
)
def test_a_negative_code_that_can_hardly_be_a_measurement_is_missing(bars, real, codes):
    content = table(*real, *codes)
    read = bars(content)
    assert values(read) == list(real)
    assert read.err.count("is read as a missing value") == len(set(codes))
    assert values(bars(content, "--missing", "none")) == [*real, *codes]
