"""The commands that run one task on files, with no library: `forecast`, `regimes` and `scenes`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import miner
from ...schemas.settings import Options, uses
from ..console import check_destination, print_note, print_records
from ..options import FILE_FLAGS, FILE_HELP, add_command, add_settings, add_unused_flag
from ..ranks import add_ranks_flag, on_ranks

_REGIME_FILE_HELP = "Windows in a UCR or UEA file (.ts or .tsv), or a series with a label column."


def declare_forecast(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--step", help="The length of a bar, as in 15m or 1d. By default, the B of --layers.")
    parser.add_argument(
        "--from",
        dest="since",
        metavar="TIME",
        help="Fit before this time, and forecast each bar from it on. Without it, only what follows the file.",
    )
    add_ranks_flag(parser)
    add_settings(parser, *uses.FORECAST, main=["steps", "forecast_of", "coverage", "known", "holidays", *FILE_FLAGS])


def run_forecast(arguments: Namespace, options: Options) -> None:
    """Fit on a file, and print the forecasts and ranges of the next bars as JSON Lines."""
    with on_ranks(arguments):
        miner.stream_forecasts(
            arguments.files,
            print_records,
            step=arguments.step,
            from_=arguments.since,
            progress=True,
            command_options=options,
        )


def declare_regimes(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    fit = add_command(actions, "fit", _fit_regimes)
    fit.add_argument("files", nargs="+", type=Path, metavar="TRAIN", help=_REGIME_FILE_HELP)
    fit.add_argument("--out", type=Path, default=Path("regimes.tercet"), metavar="M", help="Default: %(default)s.")
    fit.add_argument("--step", help="The length of a series' bars. By default, the usual time between its ticks.")
    fit.add_argument("--until", metavar="TIME", help="Learn only from what was known at this time.")
    add_ranks_flag(fit)
    add_settings(fit, *uses.FIT_REGIMES, main=["label", "regime_window", "channels", *FILE_FLAGS])

    classify = add_command(actions, "classify", _classify_regimes)
    classify.add_argument(
        "files", nargs="+", type=Path, metavar="TEST", help=f"{_REGIME_FILE_HELP} It need have no labels."
    )
    classify.add_argument("--model", type=Path, required=True, metavar="M", help="What `regimes fit` wrote.")
    classify.add_argument("--from", dest="since", metavar="TIME", help="Earlier ticks only fill the windows.")
    add_unused_flag(classify, "--step")  # the model has its own, but a script may hand both actions the same flags
    add_settings(classify, *uses.CLASSIFY_REGIMES)


def run_regimes(arguments: Namespace, options: Options) -> None:
    """Learn to label windows or the states of a series, and label new ones."""
    arguments.action(arguments, options)


def _fit_regimes(arguments: Namespace, options: Options) -> None:
    """Fit a classifier, and write it to a file."""
    with on_ranks(arguments) as comm:
        from ...reports.regimes import describe_classifier

        with comm.failing_together():
            if comm.rank == 0:
                check_destination(arguments.out, arguments.files)
        model = miner.fit_regime_model(
            arguments.files,
            step=arguments.step,
            until=arguments.until,
            out=arguments.out,
            progress=True,
            command_options=options,
        )
        if comm.rank == 0:
            print_note(*describe_classifier(model.classifier), f"Wrote {arguments.out}")


def _classify_regimes(arguments: Namespace, options: Options) -> None:
    """Print a line of JSON for each window, with its label."""
    summary = miner.stream_regimes(
        arguments.files, arguments.model, print_records, from_=arguments.since, command_options=options
    )
    print_note(summary)


def declare_scenes(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--step", help="The length of a bar, as in 1h or 1mo.")
    parser.add_argument("--report", type=Path, metavar="HTML", help="Write a page with a picture of each pattern.")
    add_settings(parser, *uses.FIND_SCENES, main=["channels", "scene_troughs", "scene_reach", "patterns", "timezone"])


def run_scenes(arguments: Namespace, options: Options) -> None:
    """Print the events that ran across a file's channels, as JSON Lines, and sort them into patterns."""
    if arguments.report:
        check_destination(arguments.report, arguments.files)
    result = miner.find_scenes(arguments.files, step=arguments.step, command_options=options)
    print_records(result.records)
    print_note(result)
    if arguments.report:
        result.save(arguments.report)
        print_note(f"Wrote {arguments.report}")
