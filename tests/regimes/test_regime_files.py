"""Files of windows that are already cut: reading them, and fitting and classifying from them."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from mined import run
from regimes import labelled

from tercet.miner import classify_regimes, fit_regime_model
from tercet.readers.ucr import ExpectedWindows, holds_windows, read_windows
from tercet.schemas.errors import TercetError

EXPECTED = ExpectedWindows(["1", "2"], 3, 1)


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, expected=None):
    """Returns each window's channels, with -1 for a missing value, and the labels."""
    Path("windows").write_bytes(text.encode())
    windows, labels = read_windows(["windows"], None, expected)
    return [np.nan_to_num(window, nan=-1).T.tolist() for window in windows], labels


def write_ts(path, windows, labels=None):
    rows = [":".join(",".join(map(str, channel)) for channel in window.T) for window in windows]
    if labels:
        rows = [f"{row}:{label}" for row, label in zip(rows, labels, strict=True)]
    class_label = "true 01 Slow" if labels else "false"
    text = "\n".join(["# waves", "@problemName Waves", f"@classLabel {class_label}", "@data", *rows])
    Path(path).write_bytes(gzip.compress(text.encode()) if path.endswith(".gz") else text.encode())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff#note\r\n\r\n@CLASSLABEL true 01 Two\r\n@data\r\n1,?,3:01\r\n\r\n4.5, 5 : Two\r\n",
        "@timeStamps true\n@data\n(2020-01-01 00:00:00,1),(2020-01-01 00:01:00,?),(9,3):01\n(0,4.5),(1,5):Two",
        "01\t1\tNaN\t3\nTwo\t4.5\t5\tNaN\n",
        "label,t0,t1,t2\n01,1,,3\nTwo,4.5,5",
        "01,1,,3\nTwo,4.5,5,\n",
        '"01";1;;3\n"Two";4,5;5\n;;;\n',
        "  01  1.0e+00 nan 3\n  Two  4.5 5\n",
    ],
)
def test_each_spelling_gives_the_same_windows(text):
    assert read(text) == ([[[1, -1, 3]], [[4.5, 5]]], ["01", "Two"])
    assert holds_windows(["windows"], None)


@pytest.mark.parametrize(
    "text", ["time\tvalue\tlabel\n1\t2\t3", "2020-01-01\t2\t3", "1577836800,2,3", '{"a": 1}', "", "Title,,,"]
)
def test_a_table_of_ticks_is_not_taken_for_windows(text):
    Path("ticks.tsv").write_text(text)
    assert not holds_windows(["ticks.tsv"], None)


@pytest.mark.parametrize(
    ("text", "first", "label"),
    [
        ("1\t2\t3\n2\t2\t3", [1, 2, 3], ""),
        ("7\t1\t2\t3", [1, 2, 3], "7"),
        ("?\t1\t2\t3", [1, 2, 3], ""),
        ("1\t2\t3\n2\t2\t3\t4\t5", [2, 3], "1"),
        ("0.5\t2\n0.7\t2\t3\t4\t5", [0.5, 2], ""),
        ("0.5\t2\t3\t4\t5\t6", [0.5, 2, 3, 4, 5, 6], ""),
        ("@classLabel true 1 2\n@data\n1,2,3", [1, 2, 3], ""),
        ("@classLabel true 1 2\n@data\n1,2,3:?", [1, 2, 3], ""),
    ],
)
def test_a_test_file_may_lack_labels(text, first, label):
    windows, labels = read(text, EXPECTED)
    assert (windows[0][0], labels[0]) == (first, label)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("@data\n", "holds no windows"),
        ("@data\n1,2:a\n1,x:b", "line 3: 'x' is not a number"),
        ("@data\n1,2:3,4:a\n1,2:b", "line 3: 1 channels, where 2"),
        ("@data\n1,2:3,4", "line 2: the window has no label"),
        ("@classLabel false\n@data\n1,2", "line 3: the window has no label"),
        ("@data\n1,inf:a", "line 2: the window holds infinity"),
        ("a\t?\t?", "no number at all"),
        ("@targetLabel true\n@data\n1,2:0.3", "numbers to predict"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_number(text, cause):
    with pytest.raises(TercetError, match=cause):
        read(text)


def test_fit_and_classify_keep_the_order_and_the_labels_text(capsys):
    spellings = {"fast": "01", "slow": "Slow"}
    train, _ = labelled.windows(20, seed=0, channels=2, lengths=(15, 30))
    test, labels = labelled.windows(20, seed=1, channels=2, lengths=(15, 30))
    truth = [spellings[label] for label in labels]
    write_ts("train.ts.gz", train, truth)
    write_ts("test.ts", test, truth)
    write_ts("bare.ts", test)
    assert run(capsys, "regimes", "fit", "train.ts.gz", "--out", "model")[:2] == (0, "")
    _, out, err = run(capsys, "regimes", "classify", "test.ts", "--model", "model")
    records = list(map(json.loads, out.splitlines()))
    assert [record["label"] for record in records] == truth
    assert [record["segments"]["1"][-1]["end"] for record in records] == [len(window) - 1 for window in test]
    assert "Accuracy 100.0% on the 20" in err
    assert run(capsys, "regimes", "classify", "bare.ts", "--model", "model") == (0, out, "Labelled 20 windows.\n")

    model = fit_regime_model(train, truth)
    assert model.to_bytes() == Path("model").read_bytes()
    assert classify_regimes(test, model) == classify_regimes("test.ts", "model") == records


def test_a_mismatched_or_damaged_model_is_refused(capsys):
    write_ts("test.ts", *labelled.windows(2))
    fit_regime_model([[[1, 2]]], ["a"], out="model")
    assert "1 channels, where 2 are expected" in run(capsys, "regimes", "classify", "test.ts", "--model", "model")[2]
    Path("model").write_bytes(Path("model").read_bytes().replace(b'"a"', b'"b"'))
    status, out, err = run(capsys, "regimes", "classify", "test.ts", "--model", "model")
    assert (status, out) == (1, "")
    assert "checksum does not match" in err


def test_a_number_is_one_label_however_it_is_written_and_a_new_label_is_named(tmp_path, capsys):
    for name, spellings in (("train", ["1.0", "-1.0"] * 6), ("test", ["1", "-1"] * 5 + ["1e0", "7"])):
        rows = (
            ",".join([label, *map(str, window[:, 0])])
            for label, window in zip(spellings, labelled.windows(12)[0], strict=True)
        )
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
    run(capsys, "regimes", "fit", tmp_path / "train.csv", "--out", tmp_path / "model")
    _, out, err = run(capsys, "regimes", "classify", tmp_path / "test.csv", "--model", tmp_path / "model")
    assert '"label":"-1.0"' in out
    assert "Accuracy 91.7%" in err
    assert "never learnt: 7." in err


def test_labels_in_the_last_column_are_refused(tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.c_[np.random.default_rng(0).random((12, 9)), np.arange(12) % 2], "%g", ",")
    with pytest.raises(TercetError, match="must start with its label"):
        fit_regime_model(tmp_path / "rows.csv")
