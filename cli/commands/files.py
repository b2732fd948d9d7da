"""The commands that show how a file or a topic is read: `init` and `bars`."""

import json
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ... import miner
from ...schemas.errors import TercetError, list_names
from ...schemas.settings import Columns, Encoding, Feed, Kafka, Layout, Mining, Options, Relay, Source, uses
from ...schemas.settings.layout import MAX_KNOWN_NAMES
from ...schemas.text import for_terminal
from ...schemas.time import iso
from ..console import print_note, print_records
from ..options import FILE_FLAGS, FILE_HELP, SETTINGS_FILE, add_settings

if TYPE_CHECKING:
    from ...readers.propose import Proposal

_WARNING_HORIZON = 4
_FEW_BARS = 500
_OVERRIDES_COMMENT = "# Flags and TERCET_* variables override these settings."
_MAX_SUGGESTED_CHANNELS = 32
_TOPIC_SETTINGS = uses.setting_names("channel_fields", "merge", "time_unit", Encoding, Kafka, Source)


def declare_init(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help=FILE_HELP)
    parser.add_argument("--topic", help="Look at this topic's latest messages instead, for `tercet ingest`.")
    parser.add_argument("--where", action="append", metavar="FIELD=VALUE", help=Relay.model_fields["where"].description)
    parser.add_argument("--force", action="store_true", help=f"Replace an existing {SETTINGS_FILE}.")
    add_settings(parser, *uses.PROPOSE, "holidays", *_TOPIC_SETTINGS, main=FILE_FLAGS)


def run_init(arguments: Namespace, options: Options) -> None:
    """Look at a file or a topic, and write a commented tercet.toml that suits it."""
    if bool(arguments.files) == bool(arguments.topic):
        raise TercetError("give either a FILE or --topic")
    if SETTINGS_FILE.exists() and not arguments.force:
        raise TercetError(f"{SETTINGS_FILE} exists already: give --force to replace it")
    if arguments.topic:
        _init_topic(arguments.topic, options)
        return
    options.warn_unused(["where", *_TOPIC_SETTINGS], "with a FILE")
    flags_only = Options(vars(arguments))  # the settings that it replaces were for another file
    proposal = miner.propose_settings(arguments.files, command_options=flags_only)
    layout = Options(flags_only.given | {"layers": proposal.layers}).get(Layout)
    SETTINGS_FILE.write_text("\n".join(_toml_entries(proposal, layout)) + "\n", encoding="utf-8")
    backtest = f"tercet backtest {shlex.join(arguments.files)}"
    notes = list(_notes_on(proposal))
    if proposal.warning:
        flags = f"--outcome {proposal.warning} --horizon {_WARNING_HORIZON}"
        notes.append(f"Its extremes keep coming back. To be warned of them: {backtest} {flags}")
    print_note(*notes, f"Next: {backtest}")


def _init_topic(topic: str, options: Options) -> None:
    from ..services.topic_settings import propose_topic_settings

    options.warn_unused(Columns.model_fields.keys() - {"time", "value", "series", "name", "issued"}, "with --topic")
    found = propose_topic_settings(topic, options)
    entries = [f"# For the topic {topic}.\n{_OVERRIDES_COMMENT}", *(_toml_entry(*entry) for entry in found.entries)]
    if "holidays" in options.explicit:
        entries.append(_toml_entry("holidays", options.given["holidays"], Layout.model_fields["holidays"].description))
    wrote = f"Wrote {SETTINGS_FILE}."
    if proposal := found.proposal:
        entries += _question_entries(proposal)
        wrote = f"Wrote {SETTINGS_FILE}, with layers {proposal.layers} for ticks about {proposal.step} apart."
    SETTINGS_FILE.write_text("\n".join(entries) + "\n", encoding="utf-8")
    print_records(found.first_ticks)
    print_note(*found.notes, wrote, f"Next: tercet ingest {shlex.quote(topic)} --dry-run")


def _describe_ticks(proposal: "Proposal") -> str:
    return (
        f"{proposal.ticks:,} ticks of {proposal.series:,} series, about {proposal.step} apart, "
        f"from {iso(proposal.first_us)} to {iso(proposal.last_us)}."
    )


def _notes_on(proposal: "Proposal") -> Iterator[str]:
    """What was found and written, and the guesses that the user should check."""
    value = proposal.columns.value
    yield _describe_ticks(proposal)
    yield f"Wrote {SETTINGS_FILE}: value {value!r}, layers {proposal.layers}, horizon {proposal.horizon}."
    if proposal.guessed_value:
        yield (
            f"{value!r} is only the first column of numbers that is no counter, id or constant. "
            "Change `value` there to predict another."
        )
    if proposal.ahead:
        yield (
            f"The rows after the last value still have {list_names(proposal.ahead)}. If that is known in advance, as a "
            "forecast is, remove the # before `known` there."
        )
    if proposal.columns.missing:
        yield f"It reads {', '.join(proposal.columns.missing)} as missing. Change `missing` there if that is real."
    if proposal.b_bars < _FEW_BARS:
        yield f"That makes about {proposal.b_bars:,} B bars, which may be too few to learn from."


def _toml_entries(proposal: "Proposal", layout: Layout) -> Iterator[str]:
    yield f"# {_describe_ticks(proposal)}\n{_OVERRIDES_COMMENT}"

    columns = {"time": proposal.columns.time, "value": proposal.columns.value}
    columns |= proposal.columns.model_dump(mode="json", exclude_defaults=True)
    for name, value in columns.items():
        yield _toml_entry(name, value, Columns.model_fields[name].description)

    channels = list(map(str, layout.channels)) or proposal.other_numbers[:_MAX_SUGGESTED_CHANNELS]
    if channels:
        comment = Feed.model_fields["channels"].description
        yield _toml_entry("channels", channels, comment, commented_out=not layout.channels)
    if known := list(map(str, layout.known)) or proposal.ahead[:MAX_KNOWN_NAMES]:
        yield _toml_entry("known", known, Feed.model_fields["known"].description, commented_out=not layout.known)
    comment = Layout.model_fields["holidays"].description
    yield _toml_entry("holidays", layout.holidays or "US", comment, commented_out=not layout.holidays)
    yield _toml_entry("timezone", layout.timezone, Feed.model_fields["timezone"].description)
    yield from _question_entries(proposal)


def _question_entries(proposal: "Proposal") -> Iterator[str]:
    step = proposal.layers.step
    yield _toml_entry(
        "layers", str(proposal.layers), f"Three views of the past, coarsest first. A decision falls every {step}."
    )
    yield _toml_entry("horizon", proposal.horizon, f"How many bars of {step} a decision looks ahead.")
    outcomes = "What is predicted. Others: bands:-1%,1%, rises_above:150, falls_below:40, above:150 and below:40."
    if proposal.warning:
        outcomes += (
            f'\n# To be warned of this series\' extremes, use "{proposal.warning}" and a horizon of {_WARNING_HORIZON}.'
        )
    yield _toml_entry("outcome", "direction", outcomes)
    if proposal.warning:
        yield _toml_entry(
            "false_alarms", "2/month", Mining.model_fields["false_alarms"].description, commented_out=True
        )


def _toml_entry(name: str, value: Any, comment: str | None, commented_out: bool = False) -> str:
    assignment = f"{name} = {for_terminal(json.dumps(value, ensure_ascii=False))}"
    return f"\n# {comment}\n{'# ' if commented_out else ''}{assignment}"


def declare_bars(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help=FILE_HELP)
    parser.add_argument("--step", help="The length of a bar, as in 15m or 1d. By default, the C of --layers.")
    add_settings(parser, *uses.BARS, Kafka, main=FILE_FLAGS)


def run_bars(arguments: Namespace, options: Options) -> None:
    """Print bars as CSV: a file's, which shows how it is read, or those of the bars topic."""
    if arguments.files:
        options.warn_unused(Kafka.model_fields, "with a FILE")
        miner.write_bars(arguments.files, sys.stdout.buffer, step=arguments.step, command_options=options)
        return
    from ..services.history import export_bars

    options.warn_unused([name for name in uses.BARS if name != "series"], "without a FILE")
    # Only the flag chooses series. In tercet.toml, `series` names a column.
    export_bars(options.get(Kafka), arguments.step, arguments.series, sys.stdout.buffer)
