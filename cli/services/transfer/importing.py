"""`tercet import`: makes an app of an export, and says how to start it."""

from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from pathlib import Path

import msgspec
import numpy as np

from ....schemas.errors import TercetError
from ....schemas.export import ExportManifest
from ....schemas.settings import Feed, Kafka, Layout, Options
from ....streams.bars_topic import encode_bars
from ....streams.kafka.admin import connect
from ....streams.registry import LibraryRegistry
from ....streams.transfer.target import ImportTarget, RelayHandover, SeriesRecords
from ....streams.worker.state_format import STATE_VERSION
from ...console import progress_if_slow
from .files import ExportReader

_BARS_PER_BATCH = 1 << 16  # enough for several series, whose times are then formatted once


class _Input(msgspec.Struct, gc=False):
    series: str


def import_app(folder: Path, options: Options) -> list[str]:
    """Imports an export, and returns what to tell the user. After an interruption, call it again.

    It writes nothing, and raises TercetError, if the export is not whole or the app is in use.
    """
    export = ExportReader(folder)
    manifest = export.manifest
    if manifest.state_version > STATE_VERSION:
        raise TercetError(f"{folder} has the state of Tercet {manifest.release}, which is newer than this one")
    layout = _with_channels(manifest.layout, options)
    kafka = Options({"app": manifest.app} | options.given).get(Kafka)
    registry = LibraryRegistry()
    for key, value in export.control():
        registry.add(key, value)

    with connect(kafka) as cluster:
        target = ImportTarget(cluster, manifest, layout)
        target.begin(registry.records.items())
        if "bars" not in target.kept:
            _write_history(target, export, layout)
        target.write_state(export.state(), registry)
        handovers = target.finish(export.ticks())

    lines = [f"Imported {describe_contents(manifest)} into {kafka.app!r}, with {target.partitions} partitions."]
    if layout.channels != manifest.layout.channels:
        lines.append(f"Its bars now have --channels {','.join(map(str, layout.channels))}.")
    if target.kept:
        survivors = ", ".join(sorted(f"{kafka.app}.{kind}" for kind in target.kept))
        lines.append(f"These topics have survived, and are kept as they are: {survivors}.")
    if target.is_read_again:
        lines.append("Workers will read the ticks since the export again, and repeat no record.")
    return [*lines, *map(_describe_handover, handovers)]


def describe_contents(manifest: ExportManifest) -> str:
    """Returns what an export holds, in a few words."""
    libraries = manifest.count_rows("libraries")
    return (
        f"{manifest.series:,} series, {manifest.count_rows('bars'):,} bars, "
        f"{libraries:,} {'library' if libraries == 1 else 'libraries'} and {manifest.unread_ticks:,} unread ticks"
    )


def _describe_handover(handover: RelayHandover) -> str:
    relay = handover.relay
    condition = f", if it is given --source-broker {relay.broker}" if handover.is_remote else ""
    return f"The relay {relay.name} will go on from the export's point in {relay.topic}{condition}."


def _with_channels(exported: Layout, options: Options) -> Layout:
    """`--channels` names the new channels, or else all of them with the new ones last."""
    given = options.get(Feed).channels
    names = {channel.name for channel in exported.channels}
    added = tuple(channel for channel in given if channel.name not in names)
    if given not in (added, exported.channels + added):
        raise TercetError(
            f"an import can add channels, but not remove, reorder or change those of the export. Give --channels "
            f"{','.join(map(str, exported.channels + added))}"
        )
    return Options(dict(exported) | {"channels": exported.channels + added}).get(Layout) if added else exported


def _write_history(target: ImportTarget, export: ExportReader, layout: Layout) -> None:
    total = export.manifest.count_rows("bars")
    done = 0

    def bar_batches(since_reset: bool) -> Iterator[list[SeriesRecords]]:
        nonlocal done
        for names, bars, last_ticks_us in export.bars(layout, since_reset):
            for first in range(0, len(bars), _BARS_PER_BATCH):
                advance(done, total)
                rows = slice(first, first + _BARS_PER_BATCH)
                batch = bars[rows]
                values = encode_bars(batch, names, layout, last_ticks_us=last_ticks_us[rows])
                borders = np.flatnonzero(np.diff(batch.series, prepend=-1, append=-1)).tolist()
                yield [(names[batch.series[start]].encode(), values[start:stop]) for start, stop in pairwise(borders)]
                done += len(batch)

    with progress_if_slow(f"writing {total:,} bars") as advance:
        target.write_history(bar_batches(since_reset=False), chain(bar_batches(since_reset=True), _inputs(export)))


def _inputs(export: ExportReader) -> Iterator[list[SeriesRecords]]:
    decode = msgspec.json.Decoder(_Input).decode
    for lines in export.lines("inputs"):
        yield [(series.encode(), list(own)) for series, own in groupby(lines, lambda line: decode(line).series)]
