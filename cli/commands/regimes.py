"""regimes"""

from argparse import ArgumentParser, Namespace

from ...schemas.settings import Options


def declare(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace, options: Options) -> None:
    raise NotImplementedError
