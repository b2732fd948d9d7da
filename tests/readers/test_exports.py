"""Made-up readings, laid out as various programs and publishers save them."""

import pytest

DAYS = [("2024-01-12T00:00:00Z", 1234.5), ("2024-01-13T00:00:00Z", 1250.25)]
MINUTES = [("2024-01-13T09:30:00Z", 1234.5), ("2024-01-13T14:05:00Z", 1250.25)]

DAILY = {
    "quotes with null rows": "Date,Open,Close,Adj Close\n2024-01-12,1,1234.5,9\n"
    "2024-01-13,2,1250.25,9\n2024-01-14,null,null,null",
    "newest first, quoted": '\ufeff"Date","Price","Vol."\n"01/13/2024","1,250.25","1.5K"\n"01/12/2024","1,234.50","2M"',
    "in German": '"Datum","Zuletzt"\n"13.01.2024","1.250,25"\n"12.01.2024","1.234,50"\n',
    "in dollars": "Date,Close/Last,Volume\n01/13/2024,$1250.25,7\n01/12/2024,$1234.50,8\n",
    "a dot for holidays": "DATE,DCOIL\r\n2024-01-11,.\r\n2024-01-12,1234.5\r\n2024-01-13,1250.25\r\n",
    "three header rows": "Price,Close,High\nTicker,CL=F,CL=F\nDate,,\n2024-01-12,1234.5,1\n2024-01-13,1250.25,2\n",
    "month names": 'Date,Close\n"Jan 13, 2024",1250.25\n"Jan 12, 2024",1234.5\n',
    "a title": "Daily prices, 2024\nSource: an agency\n\nDay,Dollars per barrel\n12-Jan-24,1234.5\n13-Jan-24,1250.25\n",
    "details above": "From,2024-01-12\nTo,2024-01-13\nflow,date\n1234.5,2024-01-12\n1250.25,2024-01-13\n",
    "a place above": "latitude,longitude\n52.5,13.4\n\ntime,rain (mm)\n2024-01-12,1234.5\n2024-01-13,1250.25\n",
    "units and a total": "date,value\n,kWh\n2024-01-12,1234.5\n,\n\n2024-01-13,1250.25\nTotal,2484.75\nSource: us\n",
    "a separator line": "sep=;\ndate;value\n2024-01-12;1 234,5\n2024-01-13;1\u00a0250,25\n",
    "a row count": ",date,flow\n0,2024-01-12,1234.5\n1,2024-01-13,1250.25\n",
    "an unnamed index": ",flow\n2024-01-12,1234.5\n2024-01-13,1250.25\n",
    "a header again": "date,value\n2024-01-12,1234.5\ndate,value\n# 1 note\n2024-01-13,1250.25\n",
    "no header": "20240112|1234.5\n20240113|1250.25\n",
    "serial days": "Date,Value\n45303,1234.5\n45304,1250.25\n",
    "date parts": "Year,Month,Day,Min,Value\n2024,Jan,12,3,1234.5\n2024,Jan,13,4,1250.25\n",
    "days of the year": "-BEGIN HEADER-\nDaily data\n-END HEADER-\nYEAR,DOY,T2M\n2024,12,1234.5\n2024,13,1250.25\n",
    "spaces after commas": 'date, note, value\n2024-01-12, "a, b", 1234.5\n2024-01-13, "c", 1250.25\n',
    "a time of day that is a reading": "date,sunrise,value\n2024-01-12,07:30,1234.5\n2024-01-13,07:29,1250.25\n",
    "a stray quote": 'date,size,value\n2024-01-12,5" pipe,1234.5\n2024-01-13,x,1250.25\n',
    "old line ends": "date,value\r2024-01-12,1234.5\r2024-01-13,1250.25\r",
    "a cell of two lines": 'date,note,value\n2024-01-12,"a\nb",1234.5\n2024-01-13,c,1250.25\n',
}
INTRADAY = {
    "terminal": "<DATE>\t<TIME>\t<OPEN>\t<CLOSE>\n2024.01.13\t09:30:00\t1\t1234.5\n2024.01.13\t14:05:00\t2\t1250.25\n",
    "compact": "<TICKER>,<DATE>,<TIME>,<CLOSE>\nX,20240113,93000,1234.5\nX,20240113,140500,1250.25\n",
    "compact, no header": "20240113 093000;1234.5\n20240113 140500;1250.25\n",
    "twelve digits": "STATIONS_ID;MESS_DATUM;value;eor\n  44;202401130930;1234.5;eor\n  44;202401131405;1250.25;eor\n",
    "European": "Date;Time;CO(GT);;\r\n13/01/2024;09.30.00;1234,5;;\r\n13/01/2024;14.05.00;1250,25;;\r\n;;;;\r\n",
    "a buoy": "#YY  MM DD hh mm  WVHT\n#yr  mo dy hr mn     m\n2024 01 13 15 00    MM\n"
    "2024 01 13 14 05 1250.25\n2024 01 13 09 30 1234.5\n",
    "a gauge": "# Provisional data\n#\nagency\tdatetime\tflow\tcode\n5s\t20d\t14n\t10s\n"
    "US\t2024-01-13 09:30\t1234.5\tP\nUS\t2024-01-13 14:05\t1250.25\tP\n",
    "a logger": '"TOA5","site","CR1000","12","os","p.CR1"\n"TIMESTAMP","Level"\n"TS","m"\n"","Avg"\n'
    '"2024-01-13 09:30:00",1234.5\n"2024-01-13 14:05:00",1250.25\n',
    "an exchange": "id,price,qty,time,is_maker\n7,1234.5,2,1705138200000,true\n8,1250.25,3,1705154700000,false\n",
    "a link above": "https://example.com\nunix,date,symbol,close\n1705154700,2024-01-13 14:05:00,X,1250.25\n"
    "1705138200,2024-01-13 09:30:00,X,1234.5\n",
    "a.m. and p.m.": "Date,Time,Value\n1/13/2024,9:30 AM,1234.5\n1/13/2024,2:05 PM,1250.25\n",
    "a broker's offset": "Local time,Close\n13.01.2024 11:30:00.000 GMT+0200,1234.5\n"
    "13.01.2024 16:05:00.000 GMT+0200,1250.25\n",
    "intervals": "MTU,Price\n13.01.2024 09:30 - 13.01.2024 09:35,1234.5\n13.01.2024 14:05 - 13.01.2024 14:10,1250.25\n",
    "intervals of the day": "date,hour,value\n2024-01-13,09:30-10:00,1234.5\n2024-01-13,14:05-14:35,1250.25\n",
    "a commented header": "# YYYYMMDD, HHMM, T\n#\n 20240113,  930, 1234.5\n 20240113, 1405, 1250.25\n",
    "hour and minute": "Date,Hour,Minute,Load\n2024-01-13,9,30,1234.5\n2024-01-13,14,5,1250.25\n",
    "aligned": "date        time   level\n2024-01-13  09:30  1234.5\n2024-01-13  14:05  1250.25\n",
    "JSON Lines": '{"ts": 1705138200, "data": {"p": "1234.5"}}\n\n{"ts": 1705154700.0, "data": {"p": 1250.25}}\n',
    "a JSON array": '[{"time": "2024-01-13T09:30Z", "value": 1234.5}, {"time": "2024-01-13T14:05Z", "value": 1250.25}]',
    "JSON rows": '[[1705138200000, "1234.5"], [1705154700000, "1250.25"]]',
}


@pytest.mark.parametrize("name", DAILY)
def test_daily_exports_need_no_flags(bars, name):
    assert bars(DAILY[name]).closes == DAYS


@pytest.mark.parametrize("name", INTRADAY)
def test_intraday_exports_need_no_flags(bars, name):
    assert bars(INTRADAY[name]).closes == MINUTES


def test_a_clean_file_gets_no_notes(bars):
    result = bars("time,series,value\n2024-01-13T09:30:00Z,a,1\n2024-01-13T09:31:00Z,a,4\n", step="1h")
    out = "series,time,open,high,low,close,mean,count\na,2024-01-13T09:00:00Z,1.0,4.0,1.0,4.0,2.5,2\n"
    assert result == (0, out, "")


def test_the_notes_say_what_was_detected_and_skipped(bars):
    assert bars("Report\nDate;Flow\n14/01/2024;1,5\n13/01/2024;n/a\n12/01/2024;\n11/01/2024;2\nTotal;3,5\n").err == (
        "export: separated by semicolons; passed over 1 row of titles, comments or units; time from 'Date'; "
        "values from 'Flow'; dates as day/month/year; decimal commas; newest first\n"
        "export: skipped 1 row without a time (line 7, 'Total')\n"
        "export: skipped 2 rows without a value (first: line 4, 'n/a')\n"
    )


def test_columns_without_a_header_go_by_number_or_by_the_columns_flag(bars):
    content = "2024.01.13,09:30,1,1234.5,7\n2024.01.13,14:05,2,1250.25,8\n"
    assert "--columns" in bars(content).error
    assert bars(content, "--value", 4).closes == MINUTES
    assert bars(content, "--columns", "date,time,open,close,volume").closes == MINUTES
    assert "has 2 names" in bars(content, "--columns", "date,close").error


def test_a_repeated_name_takes_the_words_of_the_other_header_rows(bars):
    content = (
        "Price,Close,Close,Open,Open\nTicker,A,B,A,B\nDate,,,,\n2024-01-12,1,1234.5,3,4\n2024-01-13,2,1250.25,3,4\n"
    )
    assert bars(content, "--value", "close b").closes == DAYS
    assert "several columns" in bars(content, "--value", "Close").error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("time,value\n", "no rows of data"),
        ("time,value\n2024-01-12,\n", "holds no ticks"),
        ("name,value\na,1\nb,2\n", "--time"),
        ("time,a,b\n2024-01-12,1,2\n", "--value"),
        ("time,value\n2024-01-11,1\n2024-01-12,12,5\n2024-01-13,1\n", "line 3: '2024-01-12' is in a row whose cells"),
        ("time,value\n2024-01-12,12,5\n2024-01-13,1,5\n", "do not line up"),
        ("time a value\n2024-01-11 1 2\n2024-01-12 3\n2024-01-13 1 2\n", "line 3"),
        ("time,value\n2024-01-11,1\n2024-01-12,about 3\n", "line 3: 'about 3' in column 'value' is not a number"),
        ("time,value\n2024-01-11,1\n2024-02-30,2\n", "line 3: '2024-02-30' is not a time"),
        ("time,value\n2024-01-1x,1\n2024-01-12,2\n2024-01-13,2\n", "line 2: '2024-01-1x' is not a time"),
        ("time,value\n2024-01-11,1\n,2\n2024-01-13,3\n", "line 3"),
        ("time,series,value\n2024-01-11,a,1\n2024-01-12,,2\n", "names no series"),
        ("time,value\n2024-01-11,1e200\n", "'1e200'"),
        ('{"time": 1, "value": 1}\n{"time": 2,\n', "line 2"),
        (b"\x1f\x8b\x08\x00 not gzip", "cannot read export"),
        (b"PAR1 not parquet", "cannot read export"),
        (b"PK\x03\x04 no workbook", "cannot read export"),
        (bytes(range(256)) * 9, "export"),
        ('time,note,value\n2024-01-11,a,1\n2024-01-12,"b,2\n2024-01-13,c,3\n', "starts with a quote"),
        ("1500000001,42.5,1705138200000\n1500000002,42.6,1705138260000\n", "--time"),
        ("Date,Value\n13 janv. 2024,1\n", "--time-format"),
        ("x" * 5_000_000, "it is no table"),
    ],
    ids=lambda given: ascii(given[:30]),
)
def test_what_cannot_be_read_is_refused_with_the_cause(bars, content, message):
    assert message in bars(content).error


def test_bad_rows_are_skipped_and_counted_on_request(bars):
    content = "time,value\n2024-01-12,1234.5\n2024-13-01,1\n2024-01-13,<3\n2024-01-13,1250.25\n"
    result = bars(content, "--bad-rows", "skip")
    assert result.closes == DAYS
    assert "1 row with an unreadable time (line 3" in result.err
    assert "1 row with an unreadable number (line 4" in result.err
