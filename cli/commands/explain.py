"""Says why a decision was made, working it out again from a file or from the topics."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Kafka, Options, uses
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="The decision's id.")
    parser.add_argument("--file", type=Path, help="The ticks. Without it, the bars topic is read.")
    parser.add_argument("--library", type=Path, metavar="LIB", help="Needed with --file.")
    parser.add_argument("--picture", type=Path, metavar="FILE", help="Also draw it, as PNG, SVG or PDF.")
    add_settings(parser, *uses.EXPLAIN, Kafka)


def run(arguments: Namespace, options: Options) -> None:
    from ...miner.explanation import explain_decision
    from ...miner.runner import read_history_for
    from ...schemas.library import Library

    if bool(arguments.file) != bool(arguments.library):
        raise TercetError("give both --file and --library, or neither to read the topics")
    kafka = options.get(Kafka)
    if arguments.file:
        options.warn_unused(Kafka.model_fields.keys() - {"app"}, "with --file")
        stored = None
        library = Library.load(arguments.library)
        history = read_history_for(library, [arguments.file], options)
    else:
        from ..services.history import decision_sources

        options.warn_unused([*Columns.model_fields, "events"], "without --file")
        stored, library, history = decision_sources(kafka, arguments.id)
    explanation = explain_decision(arguments.id, history, library, kafka.app, stored)
    print(explanation)
    if arguments.picture:
        explanation.picture().save(arguments.picture)
