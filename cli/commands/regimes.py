"""Learn to label windows or the states of a series, and label new ones."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Options, uses
from ..console import check_destination, print_records
from ..options import add_settings
from ..ranks import add_ranks, on_ranks

_SOURCE = "Windows in a UCR or UEA file (.ts or .tsv), or a series with a label column."


def declare(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    fit = actions.add_parser("fit", help=_fit.__doc__, description=_fit.__doc__, allow_abbrev=False)
    fit.set_defaults(action=_fit)
    fit.add_argument("files", nargs="+", type=Path, metavar="TRAIN", help=_SOURCE)
    fit.add_argument("--out", type=Path, default=Path("regimes.tercet"), metavar="M", help="Default: %(default)s.")
    fit.add_argument("--step", help="The length of a series' bars. By default, the usual time between its ticks.")
    fit.add_argument("--until", metavar="TIME", help="Learn only from what was known at this time.")
    add_ranks(fit)
    add_settings(fit, *uses.FIT_REGIMES)

    classify = actions.add_parser("classify", help=_classify.__doc__, description=_classify.__doc__, allow_abbrev=False)
    classify.set_defaults(action=_classify)
    classify.add_argument("files", nargs="+", type=Path, metavar="TEST", help=f"{_SOURCE} It need have no labels.")
    classify.add_argument("--model", type=Path, required=True, metavar="M", help="What `regimes fit` wrote.")
    classify.add_argument("--from", dest="since", metavar="TIME", help="Earlier ticks only fill the windows.")
    # The model has its own, but a script may hand both actions the same flags.
    classify.add_argument("--step", dest="idle_flags", action="append", type=lambda _: "--step", help=SUPPRESS)
    add_settings(classify, *uses.CLASSIFY_REGIMES)


def run(arguments: Namespace, options: Options) -> None:
    arguments.action(arguments, options)


def _fit(arguments: Namespace, options: Options) -> None:
    """Fit a classifier, and write it to a file."""
    with on_ranks(arguments) as team:
        from ...miner.regimes import fit_sources
        from ...reports.regimes import describe_classifier

        with team.failing_together():
            if team.rank == 0:
                check_destination(arguments.out, arguments.files)
            model = fit_sources(arguments.files, arguments.step, arguments.until, options, team)
            if team.rank == 0:
                model.save(arguments.out)
        if team.rank == 0:
            print(*describe_classifier(model.classifier), f"Wrote {arguments.out}", sep="\n", file=sys.stderr)


def _classify(arguments: Namespace, options: Options) -> None:
    """Print a line of JSON for each window, with its label."""
    from ...miner.regimes import classify_sources
    from ...schemas.library.regimes import RegimeFile

    model = RegimeFile.load(arguments.model)
    print(classify_sources(arguments.files, model, arguments.since, options, print_records), file=sys.stderr)
