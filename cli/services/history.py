"""Reads an app's history from its topics, for mining, searching, explaining and exporting bars."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import IO

from ...miner.history import without_short_series
from ...models.bars import FOREVER
from ...models.bars.aggregate import coarsen
from ...models.history import History
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Layout, Mining, Options
from ...schemas.time import to_us
from ...streams.bars_topic import BarLimit, BarsTopicReader
from ...streams.recent_bars import Recent, RecentBarsReader
from ...streams.state_topic import collected_layout
from ..console import progress_if_slow

_MIN_MINED_B_BARS = 2048
_CLOSES_PER_EXAMPLE = 4


def mining_reader(
    kafka: Kafka, layout: Layout, examples: int = 0, since_us: int | None = None, until_us: int | None = None
) -> RecentBarsReader:
    """Returns a reader of the bars to mine: all since a time or, with none, each series' latest.

    Those are enough B bars for all series together to give several times the examples that are fitted on.
    """
    until_us = FOREVER if until_us is None else until_us
    if since_us is not None:
        return RecentBarsReader(kafka, layout, Recent(None, since_us, until_us))
    stored_per_b_bar = -(-layout.layers.step.us // (collected_layout(kafka) or layout).layers.finest.us)
    each = max(_MIN_MINED_B_BARS, 4 * layout.b_bars)
    total = _CLOSES_PER_EXAMPLE * max(examples, Mining().examples)
    limit = BarLimit(each * stored_per_b_bar, total * stored_per_b_bar)
    return RecentBarsReader(kafka, layout, Recent(limit, until_us=until_us))


def read_mined_history(kafka: Kafka, layout: Layout) -> History:
    """Returns the bars that a miner would read by default."""
    return without_short_series(read_topic_history(mining_reader(kafka, layout)))


def read_topic_history(reader: BarsTopicReader) -> History:
    """Returns all that the bars topic holds now. A reader fetches only what is new to it."""
    with progress_if_slow(f"reading {reader.kafka.app}.bars") as advance:
        archive = reader.read(advance)
    history = History.of(archive.names, archive.bars(), sorted(archive.events))
    archive.share(history.series, history.bars)
    return replace(history, read_at_us=to_us(datetime.now(UTC)), known=archive.known.log())


def export_bars(kafka: Kafka, step: str | None, series: str | None, out: IO[bytes]) -> None:
    """Writes the bars topic as CSV, merged into bars of `step`. `series` is a name or a glob, or None for all."""
    from ...readers import write_bars

    collected = collected_layout(kafka)
    if collected is None:
        raise TercetError(f"name a FILE, or an --app whose workers have built bars: {kafka.app!r} has none")
    wanted = Layout.of_step(step, Options(dict(collected))) if step else collected
    if not wanted.layers.finest.is_tiled_by(collected.layers.finest):
        raise TercetError(f"bars of {step} cannot be made from the topic's bars of {collected.layers.finest}")
    history = read_topic_history(BarsTopicReader(kafka, collected))
    if series:
        history = history.of_series([series]) if series in history.series else history.only(series)
        if not history.series:
            raise TercetError(f"{kafka.app}.bars has no series {series!r}. Give --series a name or a glob")
    write_bars(list(history.series), coarsen(history.bars, wanted), collected, out)
