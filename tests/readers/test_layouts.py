"""Files whose values, times or members are not where a plain table has them."""

import io
import json
import zipfile

import pytest
import xlsxwriter

from tercet.readers import read_ticks
from tercet.schemas.settings import Columns, Feed, Options

TWO = [("2024-03-13T10:00:00Z", 4.5), ("2024-03-13T11:00:00Z", 6)]
ROWS = [{"at": "2024-03-13 10:00", "value": 4.5}, {"at": "2024-03-13 11:00", "value": 6}]
PLAIN = "time,value\n2024-03-13 10:00,4.5\n2024-03-13 11:00,6\n"


def zipped(**members):
    stored = io.BytesIO()
    with zipfile.ZipFile(stored, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name.replace("_", ".")), content)  # undated, as it is in tests' ids
    return stored.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "time,value,open,high,low,close\n2024-03-13 10:00,9e5,4,5,3,4.5\n2024-03-13 11:00,8e5,5,7,4,6",
        "time,price,size,value\n2024-03-13 10:00,4.5,10,45\n2024-03-13 11:00,6,3,18",
        "time,price,size,value\n2024-03-13 10:00,9,10,4.5\n2024-03-13 11:00,9,3,6",
        "time,flow\n2024-03-13 10:00,4.5 m³/h\n2024-03-13 10:30,n/a\n2024-03-13 11:00,6 m³/h",
        "time;heat\n2024-03-13 10:00;4,5°C\n2024-03-13 11:00;6°C",
        "time,heat\n2024-03-13 10:00,4.5 K\n2024-03-13 11:00,6 K",
        "time,damp\n2024-03-13 10:00,4.5 %RH\n2024-03-13 11:00,6 %RH",
        "time,depth,heat\n2024-03-13 10:00,10 m,4.5\n2024-03-13 11:00,10 m,6",
        "01.04.2024;Auszug\nZeitpunkt;Pegel\n13.03.2024 10:00;4,5\n13.03.2024 11:00;6",
        "Export date;01.04.2024\n\nInstante;Nivel\n13.03.2024 10:00;4,5\n13.03.2024 11:00;6",
        json.dumps({"made": "2025-01-01", "count": 2, "result": {"rows": ROWS, "notes": [{"a": 1}]}}, indent=1),
        json.dumps({"data": ROWS}),
        json.dumps({"hourly": {"time": [row["at"] for row in ROWS], "rain": [4.5, 6]}}),
        json.dumps({"series": {row["at"]: {"level": str(row["value"])} for row in ROWS}}),
        json.dumps({"columns": ["at", "level"], "data": [list(row.values()) for row in ROWS]}),
        json.dumps({"at": {"0": ROWS[0]["at"], "1": ROWS[1]["at"]}, "level": {"0": 4.5, "1": 6}}),
        json.dumps(dict(enumerate(ROWS))),
        json.dumps({"level": {1710324000000: 4.5, 1710327600000: 6}}),
        json.dumps({"fields": [{"name": name} for name in "abc"], "data": ROWS}),
        json.dumps({"points": [[1710324000, 4.5], [1710327600, 6]]}),
        json.dumps({"points": [[4.5, 1710324000], [6, 1710327600]]}),
        json.dumps({"columns": ["level"], "index": [1710324000000, 1710327600000], "data": [[4.5], [6]]}),
        json.dumps({"stamp": [1710324000, 1710327600], "quote": {"open": [1, 2], "close": [4.5, 6]}}),
        "time,high,low,last,value\n2024-03-13 10:00,5,4,4.5,900\n2024-03-13 11:00,7,5,6,800",
        "time,o,h,l,c,value\n2024-03-13 10:00,4,5,4,4.5,900\n2024-03-13 11:00,5,7,5,6,800",
        "time,close,volume,value\n2024-03-13 10:00,4.5,100,440\n2024-03-13 11:00,6,200,1170",
        "time,high,low,close,value\n2024-03-13 10:00,5,4,4.2,4.5\n2024-03-13 11:00,7,5,6.5,6",
        "time;firmware;value\n2024-03-13 10:00;1.2;4,5\n2024-03-13 11:00;1.2;6,0",
        "time,sun\n2024-03-13 10:00,4.5 W/m^2\n2024-03-13 11:00,6e0 W/m^2",
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        "\n".join(map(json.dumps, [ROWS[0], ROWS[0] | {"value": float("nan")}, ROWS[1] | {"x": float("-inf")}])),
        json.dumps([ROWS[0] | {"tags": [{"a": 1}]}, ROWS[0] | {"value": float("nan")}, ROWS[1]]),
        zipped(a_txt="Read me\nThese are levels.", b_txt="id;height\n7;120\n", c_csv=PLAIN, d_pdf=bytes(range(256))),
        zipped(moves_csv="date,height\n2020-01-01,120\n", data_csv=PLAIN),
    ],
    ids=lambda content: ascii(content[:40]),
)
def test_the_values_are_found(bars, content):
    assert bars(content).closes == TWO


def test_a_turnover_can_be_chosen(bars):
    content = "time,value,open,high,low,close\n2024-03-13,900,4,5,3,4.5\n"
    assert [bars(content, "--value", name).closes[0][1] for name in ("value", "2")] == [900, 900]


@pytest.mark.parametrize(
    ("stored", "close"),
    [
        (Columns().model_dump_json(), 4.5),
        (Columns(value="value").model_dump_json(), 900),
        ('{"time": "time", "value": "value", "columns": [], "sheet": null, "encoding": null}', 900),
    ],
    ids=["detected", "chosen", "mined by 0.2.0"],
)
def test_a_library_reads_the_column_that_it_was_mined_from(tmp_path, stored, close):
    path = tmp_path / "candles.csv"
    path.write_text("time,value,open,high,low,close\n2024-03-13,900,4,5,3,4.5\n")
    columns = Options({}).get(Columns, Columns.model_validate_json(stored))
    assert read_ticks([path], columns, Feed()).ticks.values.tolist() == [[close]]
    chosen = Options({"value": "value"}).get(Columns, columns)
    assert read_ticks([path], chosen, Feed()).ticks.values.tolist() == [[900]]


@pytest.mark.parametrize("heading", ["{0:02}00", "{0}h-{1}h"])
def test_the_settings_that_init_writes_read_a_column_an_hour(bars, tercet, heading):
    header = ",".join(heading.format(hour, hour + 1) for hour in range(24))
    rows = "".join(f"2024-03-{day}," + ",".join(str(hour * day % 17) for hour in range(24)) + "\n" for day in (13, 14))
    before = bars(f"date,{header}\n{rows}", step="1h").closes
    assert tercet("init", "export").status == 0
    assert len(before) == 48
    assert tercet("bars", "export", "--step", "1h").closes == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('time,lat,value\n2024-03-13,50.25,"+0121,1"\n', "'+0121,1' in column 'value' may not be one number"),
        ('time,value\n2024-03-13,"0121,1"\n', "'0121,1'"),
        ("time,value\n2024-03-13,900 ms\n2024-03-14,800 ms\n2024-03-15,1.2 s\n", "line 4: '1.2 s'"),
        ("time,value\n2024-03-13,1.5 K\n2024-03-14,1.1 K\n2024-03-15,900\n", "is not a number"),
        ('{\n"rows": [\n{"time": 1,}\n]}', "line 3: not JSON"),
        ('{"a":' * 100 + json.dumps(ROWS) + "}" * 100, "export"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "nested too deeply"),
        (json.dumps(ROWS)[:-1], "not JSON"),
        (zipped(a_csv=PLAIN).replace(b"\x14\0\0\0\0\0", b"\x14\0\0\0\x09\0"), "Deflate64"),
        (zipped(a_csv=PLAIN * 2, b_csv=PLAIN + "x").replace(b"6\nx", b"7\nx"), "b.csv"),
    ],
    ids=lambda given: ascii(given[:30]),
)
def test_an_ambiguous_or_damaged_file_is_refused(bars, content, message):
    assert message in bars(content).error


def test_json_tables_side_by_side_are_series(bars):
    other = [row | {"value": 1} for row in ROWS]
    for document in ({"east": ROWS, "west": other}, [{"name": "east", "rows": ROWS}, {"name": "west", "rows": other}]):
        closes = [(row["series"], row["close"]) for row in bars(json.dumps(document)).rows]
        assert closes == [("east", "4.5"), ("east", "6.0"), ("west", "1.0"), ("west", "1.0")]


def test_a_json_array_is_not_held_in_memory_and_an_object_has_a_limit(bars, tmp_path, monkeypatch):
    monkeypatch.setattr("tercet.readers.json_tables._READ_CHARACTERS", 1000)
    monkeypatch.setattr("tercet.readers.json_tables.MAX_VALUE_CHARACTERS", 5000)
    rows = [{"time": 1_700_000_000 + number, "value": number} for number in range(2000)]
    assert bars(json.dumps(rows), step="1y").rows[0]["count"] == "2000"
    assert "over 5,000 characters" in bars(json.dumps({"rows": rows})).error


@pytest.mark.parametrize(
    ("names", "minutes"),
    [
        ([f"HE{hour}" for hour in range(1, 26)], 60),
        ([f"{(hour + 11) % 12 + 1} {'AP'[hour // 12]}M" for hour in range(24)], 60),
        ([str(hour) for hour in range(24)], 60),
        ([f"{hour:02}:00" for hour in range(1, 25)], 60),
        ([f"{half // 2}:{half % 2 * 30:02}-{(half + 1) // 2 % 24}:{(half + 1) % 2 * 30:02}" for half in range(48)], 30),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--time", "day"]])
def test_a_column_for_each_time_of_day_is_unpivoted(bars, names, minutes, flags):
    count = 1440 // minutes
    rows = [["day", *names], *([f"2024-03-1{day}", *range(day * count, (day + 1) * count)] for day in range(2))]
    result = bars("\n".join(",".join(map(str, row)) for row in rows), *flags)
    starts = [divmod(number % count * minutes, 60) for number in range(2 * count)]
    assert result.closes == [(f"2024-03-1{n // count}T{h:02}:{m:02}:00Z", n) for n, (h, m) in enumerate(starts)]


def test_numbered_sensors_are_not_hours(bars):
    content = "day," + ",".join(f"sensor{n}" for n in range(1, 25)) + "\n2024-03-13" + ",1" * 24
    assert "--value '*'" in bars(content).error


@pytest.mark.parametrize("mark", ".,")
def test_hundreds_of_columns_are_read_as_their_long_form(bars, mark):
    cells = {(day, n): "" if (day + n) % 7 == 0 else f"{day}{mark}{n}5" for day in range(10, 14) for n in range(90)}
    wide = "time;" + ";".join(f"s{n}" for n in range(90)) + "\n"
    wide += "".join(f"2024-03-{day};" + ";".join(cells[day, n] for n in range(90)) + "\n" for day in range(10, 14))
    long = "time;series;value\n" + "".join(f"2024-03-{day};s{n};{cell}\n" for (day, n), cell in cells.items())
    assert bars(wide, "--value", "*").rows == bars(long).rows
    assert "line 3: '1x' in column 's8'" in bars(wide.replace(f";11{mark}85;", ";1x;"), "--value", "*").error


def workbook(serials):
    stored = io.BytesIO()
    with xlsxwriter.Workbook(stored) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["time", "value"])
        sheet.write_column(1, 0, serials, book.add_format({"num_format": "yyyy-mm-dd hh:mm"}))
        sheet.write_column(1, 1, range(len(serials)))
    return stored.getvalue()


def test_times_that_were_filled_down_are_read_as_they_are_shown(bars):
    result = bars(workbook([45292 + number * 0.04166666 for number in range(300)]), step="1h")
    assert [value for _, value in result.closes] == list(range(300))


@pytest.mark.parametrize("seconds", [[0.25, 7.031, 9.999], [number / 1000 for number in range(30)]])
def test_measured_fractions_of_a_second_are_kept(bars, seconds):
    result = bars(workbook([45292 + second / 86400 for second in seconds]))
    assert [float(time[17:-1]) for time, _ in result.closes] == seconds


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "北京朝阳"), ("cp1251", "Москва"), ("cp1252", "Größe")])
def test_names_in_another_script_are_not_garbled(bars, encoding, name):
    result = bars(f"time,series,value\n2024-03-13,{name},1\n".encode(encoding))
    assert result.rows[0]["series"] == name
    assert ("--encoding" in result.err) == (encoding != "cp1252")


def test_the_content_decides_the_compression(tercet, tmp_path):
    (tmp_path / "plain.csv.gz").write_text(PLAIN)
    assert tercet("bars", "plain.csv.gz", "--step", "1h").closes == TWO
