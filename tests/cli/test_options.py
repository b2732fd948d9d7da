"""No option is silently ignored, by a command or by a Python function."""

import re
from argparse import ArgumentError, Namespace, _SubParsersAction

import numpy as np
import pytest
import synthetic
from mined import later, run, wave_library

from tercet import miner
from tercet.cli.main import COMMANDS, build_parser
from tercet.miner.job import MiningJob
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Options
from tercet.schemas.settings.base import flag
from tercet.schemas.settings.uses import ADVANCED

TICKS = later(synthetic.wave(400, seed=1))


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for subparser in action.choices.values():
                yield from parsers(subparser)


def flags_in_help(parser, option, capsys):
    with pytest.raises(SystemExit, match="0"):
        parser.parse_args([option])
    return set(re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.M))


def test_help_is_short_and_help_all_lacks_only_the_advanced_settings(capsys):
    advanced = set(map(flag, ADVANCED))
    for parser in parsers(build_parser()):
        used = {
            each.option_strings[0] for each in parser._actions if each.option_strings and each.dest != "unused_flags"
        }
        main_flags = flags_in_help(parser, "--help", capsys)
        assert len(main_flags) <= 20, parser.prog
        shown = flags_in_help(parser, "--help-all", capsys) if "--help-all" in used else main_flags
        assert shown == used - advanced - {"-h"}, parser.prog
    assert build_parser().parse_args(["mine", "--gep-runs", "2"]).gep_runs == "2"


def test_no_command_at_all_lists_them(capsys):
    with pytest.raises(SystemExit, match="2"):
        run(capsys)
    assert re.findall(r"^  (\w+) ", capsys.readouterr().err, re.M) == list(COMMANDS)


def test_no_repeated_flag_silently_loses_a_value():
    tried = 0
    for parser in parsers(build_parser()):
        for action in parser._actions:
            if action.option_strings and action.nargs is None and action.dest != "unused_flags":
                namespace = Namespace(**{action.dest: action.default})
                action(parser, namespace, "first")
                try:
                    action(parser, namespace, "second")
                except ArgumentError:
                    continue
                finally:
                    tried += 1
                is_named = action.option_strings[0] in getattr(namespace, "overridden_flags", ())
                assert is_named or "first" in getattr(namespace, action.dest), action.option_strings
    assert tried > 300


@pytest.mark.parametrize("argv", ["--outcome direction --outcome above:3", "--value a --value b"])
def test_a_repeated_flag_is_refused_by_name(argv, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["mine", *argv.split()])
    assert argv.split()[0] in capsys.readouterr().err.splitlines()[-1]


def test_an_overridden_flag_gives_a_warning(tmp_path, capsys):
    TICKS.write_csv(tmp_path / "ticks.csv")
    status, out, err = run(capsys, "bars", tmp_path / "ticks.csv", "--step", "1m", "--step", "1h")
    assert (status, out) == run(capsys, "bars", tmp_path / "ticks.csv", "--step", "1h")[:2]
    assert "--step is given more than once" in err


def test_lists_are_joined_and_the_same_value_may_be_repeated():
    argv = "mine --channels rain:sum --channels temp --horizon 2 --horizon 2"
    arguments = build_parser().parse_args(argv.split())
    assert arguments.channels == "rain:sum,temp"
    assert arguments.horizon == "2"


def test_replay_calls_only_from_the_confidence_that_is_asked(tmp_path, capsys, monkeypatch):
    library = wave_library()
    usual = miner.replay(TICKS, library)
    stricter = miner.replay(TICKS, library, min_confidence=0.95)
    assert 0 < len(stricter) < len(usual)
    assert stricter.equals(usual.filter(usual["confidence"] >= 0.95))
    with pytest.raises(TercetError, match=r"checked only from 0\.7 up"):
        miner.replay(TICKS, library, min_confidence=0.6)

    monkeypatch.chdir(tmp_path)
    library.save("library")
    TICKS.write_csv("ticks.csv")
    (tmp_path / "tercet.toml").write_text("min_confidence = 0.6")
    argv = ["replay", "ticks.csv", "--library", "library"]
    assert len(run(capsys, *argv)[1].splitlines()) == len(usual)
    assert len(run(capsys, *argv, "--min-confidence", 0.95)[1].splitlines()) == len(stricter)


def test_a_librarys_own_settings_may_be_repeated_but_not_changed():
    assert len(miner.replay(TICKS, wave_library(), layers=synthetic.LAYERS, horizon=1, timezone="UTC"))
    with pytest.raises(TercetError, match="horizon differs from the library's"):
        miner.replay(TICKS, wave_library(), horizon=2)


@pytest.mark.parametrize(
    ("function", "option"),
    [
        ("mine", {"refits": 2}),
        ("backtest", {"broker": "localhost:1"}),
        ("replay", {"rule": "unanimous"}),
        ("explain", {"min_confidence": 0.9}),
        ("forecast", {"min_move": 1}),
        ("find_scenes", {"horizon": 2}),
        ("fit_regime_model", {"layers": "4m,2m,1m"}),
        ("classify_regimes", {"regime_window": 5}),
        ("bars", {"horizon": 2}),
        ("propose_settings", {"layers": "4m,2m,1m"}),
    ],
)
def test_each_function_refuses_what_it_would_ignore(function, option):
    arguments = {
        "replay": (TICKS, wave_library()),
        "explain": ("id", TICKS, wave_library()),
        "classify_regimes": (TICKS, "model"),
    }
    with pytest.raises(TercetError, match=rf"{function}\(\) makes no use of {next(iter(option))}\."):
        getattr(miner, function)(*arguments.get(function, [TICKS]), **option)


def test_a_forecast_refuses_a_longer_horizon_and_windows_refuse_times():
    with pytest.raises(TercetError, match="one bar ahead"):
        miner.forecast(TICKS, step="1m", horizon=24)
    with pytest.raises(TercetError, match="no times"):
        miner.fit_regime_model(np.zeros((4, 8)), "aabb", until="2020-01-01")


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({"coverage": 0.8}, "--coverage has no effect without --forecasts."),
        ({"without": "calendar", "rule": "unanimous"}, "--without has no effect under --rule unanimous."),
        ({"min_move": 1, "outcome": "above:3"}, "--min-move has no effect with --outcome above:3."),
    ],
)
def test_an_option_with_no_effect_gives_a_warning_unless_it_came_from_the_settings_file(given, warning, caplog):
    given = {"layers": synthetic.LAYERS} | given
    job = MiningJob.of(Options(given))
    job.warn_unused(Options(given, explicit=()))
    assert not caplog.messages
    job.warn_unused(Options(given))
    assert caplog.messages == [warning]
