"""Bars that one app printed go into another's topic whole, and come out again."""

from pathlib import Path

import pytest
from mined import run

from tercet.streams.state_topic import collected_layout

CHANNELS = ["--channels", "rain:sum"]


def test_printed_bars_are_backfilled_with_every_field(app, capsys):
    ticks = (f"{1_700_000_000 + 7 * n},{('north', '=south')[n % 2]},{n * n % 31},{n % 3}" for n in range(200))
    Path("ticks.csv").write_text("\n".join(["time,series,value,rain", *ticks]))
    printed = run(capsys, "bars", "ticks.csv", "--step", "1m", *CHANNELS)[1]
    Path("bars.csv").write_text(printed + "ahead,2999-01-01T00:00:00Z,1,1,1,1,1,1,0\n")
    worker = app.worker("--layers", "4m,2m,1m", *CHANNELS)
    worker.wait_for(lambda: collected_layout(app.kafka))

    status, _, err = run(capsys, "feed", "bars.csv", "--backfill", *app.flags)
    assert status == 0, err
    assert "Left out 1 bar in the future, from 2999-01-01" in err
    assert run(capsys, "bars", *app.flags)[1] == printed

    north = [line for line in printed.splitlines() if line.startswith(("series,", "north,"))]
    for name in ("north", "n*"):
        assert run(capsys, "bars", "--series", name, *app.flags)[1].splitlines() == north
    assert "has no series 'west'" in run(capsys, "bars", "--series", "west", *app.flags)[2]
    assert "--value has no effect" in run(capsys, "bars", "--value", "rain", *app.flags)[2]

    Path("east.csv").write_text("time,value,rain\n2023-11-14 10:00:05,1,0\n2023-11-14 10:01:07,2,0\n")
    assert run(capsys, "feed", "east.csv", "--backfill", "--name", "east", *app.flags)[0] == 0
    last_ticks = [bar.get("last_tick") for bar in app.read("bars") if bar["series"] == "east"]
    assert last_ticks == [None, "2023-11-14T10:01:07Z"]


def test_directions_are_backfilled_and_merged_on_the_circle(app, capsys):
    angle = ["--channels", "wind:angle"]
    ticks = (f"{1_699_999_920 + 30 * n},1,{wind}" for n, wind in enumerate([340, 0, 0, 40]))
    Path("ticks.csv").write_text("\n".join(["time,value,wind", *ticks]))
    Path("bars.csv").write_text(run(capsys, "bars", "ticks.csv", "--step", "1m", *angle)[1])
    worker = app.worker("--layers", "4m,2m,1m", *angle)
    worker.wait_for(lambda: collected_layout(app.kafka))
    assert run(capsys, "feed", "bars.csv", "--backfill", *app.flags)[0] == 0

    def winds(*argv):
        return [float(line.split(",")[-1]) for line in run(capsys, "bars", *argv)[1].splitlines()[1:]]

    assert winds(*app.flags) == pytest.approx([350, 20])
    assert winds("--step", "2m", *app.flags) == winds("bars.csv", "--step", "2m", *angle) == pytest.approx([5])
