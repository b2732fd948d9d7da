"""Look at a file, and write a commented tercet.toml that suits it."""

import json
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed, Options
from ...schemas.text import for_terminal
from ...schemas.time import iso
from ..options import FILE_HELP, SETTINGS_FILE, add_settings

if TYPE_CHECKING:
    from ...readers.propose import Proposal

_FEW_BARS = 500


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help=FILE_HELP)
    parser.add_argument("--force", action="store_true", help=f"Replace an existing {SETTINGS_FILE}.")
    add_settings(parser, Columns, Feed)


def run(arguments: Namespace, options: Options) -> None:
    if SETTINGS_FILE.exists() and not arguments.force:
        raise TercetError(f"{SETTINGS_FILE} exists already: give --force to replace it")
    from ...readers.propose import propose

    options = Options(vars(arguments))  # the settings that it replaces were for another file
    feed = options.get(Feed)
    proposal = propose(arguments.files, options.get(Columns), feed)
    SETTINGS_FILE.write_text("\n".join(_lines(proposal, feed)) + "\n", encoding="utf-8")
    value = proposal.columns.value
    files = shlex.join(arguments.files)
    said = [
        _described(proposal),
        f"Wrote {SETTINGS_FILE}: value {value!r}, layers {proposal.layers}, horizon {proposal.horizon}.",
    ]
    if proposal.guessed_value:
        said.append(
            f"{value!r} is only the first column of numbers that is no counter, id or constant. "
            "Change `value` there to predict another."
        )
    if proposal.columns.missing:
        said.append(
            f"It reads {', '.join(proposal.columns.missing)} as missing. Change `missing` there if that is real."
        )
    if proposal.b_bars < _FEW_BARS:
        said.append(f"That makes about {proposal.b_bars:,} B bars, which may be too few to learn from.")
    print(*said, f"Next: tercet backtest {files}", sep="\n", file=sys.stderr)


def _described(proposal: "Proposal") -> str:
    return (
        f"{proposal.ticks:,} ticks of {proposal.series:,} series, about {proposal.step} apart, "
        f"from {iso(proposal.first_us)} to {iso(proposal.last_us)}."
    )


def _lines(proposal: "Proposal", feed: Feed) -> Iterator[str]:
    def setting(name: str, value: Any, comment: str | None, is_set: bool = True) -> str:
        return f"\n# {comment}\n{'' if is_set else '# '}{name} = {for_terminal(json.dumps(value, ensure_ascii=False))}"

    yield f"# {_described(proposal)}\n# Flags and TERCET_* variables override these settings."
    given = proposal.columns.model_dump(mode="json", exclude_defaults=True)
    for name, value in ({"time": proposal.columns.time, "value": proposal.columns.value} | given).items():
        yield setting(name, value, Columns.model_fields[name].description)
    if channels := list(map(str, feed.channels)) or proposal.other_numbers[:32]:
        yield setting("channels", channels, Feed.model_fields["channels"].description, bool(feed.channels))
    yield setting("timezone", feed.timezone, Feed.model_fields["timezone"].description)
    layers = proposal.layers
    yield setting(
        "layers", str(layers), f"Three views of the past, coarsest first. A decision falls every {layers.step}."
    )
    yield setting("horizon", proposal.horizon, f"How many bars of {layers.step} a decision looks ahead.")
    yield setting("outcome", "direction", "What is predicted. Others: bands:-1%,1%, below:40 and above:40.")
