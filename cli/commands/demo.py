"""Runs the whole loop on real traffic counts and a local Kafka, and scores the decisions."""

from argparse import ArgumentParser, Namespace

from ...schemas.settings import Options


def declare(parser: ArgumentParser) -> None:
    """It takes no settings, and ignores the user's, so that it is the same everywhere."""


def run(arguments: Namespace, options: Options) -> None:
    from ..services.demo import run_demo

    run_demo()
