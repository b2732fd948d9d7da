"""Mines once, or again and again as the bars topic grows. Only the first rank speaks to Kafka."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ...miner.dataset import TooLittleHistory
from ...miner.job import MiningJob
from ...miner.mining import mine_history
from ...models.history import History
from ...models.parallel import Communicator
from ...reports.library import summarise_library
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Kafka

if TYPE_CHECKING:
    from ...streams.state_topic import BarsTopicReader

log = logging.getLogger(__name__)

_RETRY_S = 60


@dataclass
class MiningLoop:
    job: MiningJob
    kafka: Kafka
    team: Communicator
    files: list[Path]
    out: Path
    until_us: int | None
    publish: bool
    force: bool
    interval_s: float
    """0 to mine once."""
    _seed: History | None = None
    _live: History | None = None
    _mined_bars: int = 0

    def once(self) -> None:
        try:
            with self.team.failing_together():
                history = self.team.broadcast(self._read)
                library = mine_history(history, self.job, self.team)
                if self.team.rank == 0:
                    self._report(self._deliver(library, history))
                    print(library.id)
        except TercetError as error:
            self._report(str(error), succeeded=False)
            raise

    def forever(self) -> NoReturn:
        """A failed round is reported and tried again. A mistake in the files ends the loop at once."""
        with self.team.failing_together():
            if self.team.rank == 0:
                self._read_files()
        while True:
            began = time.monotonic()
            interval_s = min(self.interval_s, _RETRY_S)
            try:
                with self.team.failing_together():
                    bars = self._round()
                if bars:
                    interval_s = self.interval_s
                    self._mined_bars = bars
            except Exception as error:
                if self.team.rank == 0:
                    log.error(str(error), exc_info=not isinstance(error, TercetError))
                self._report(str(error), succeeded=False)
            time.sleep(max(0.0, began + interval_s - time.monotonic()))

    def _round(self) -> int:
        """How many bars were mined: 0 while there are too few."""
        history = self.team.broadcast(self._read)
        library = None
        try:
            if not self._mined_bars or len(history.bars) != self._mined_bars:
                library = mine_history(history, self.job, self.team)
        except TooLittleHistory as error:
            if self.team.rank == 0:
                log.info(waiting := f"Waiting for bars: {error}")
                self._report(waiting)
            return 0
        if self.team.rank == 0:
            self._report(self._deliver(library, history) if library else "No new bars since the last mining.")
        return len(history.bars)

    def _read(self) -> History:
        # or the last round's bars would be held beside the new
        history = self._read_files()
        self._live = None
        if self.interval_s or not self.files:
            self._live = self._read_topic()
            history = history.continued_by(self._live)
        return history if self.until_us is None else history.until(self.until_us)

    def _read_topic(self) -> History:
        """What would stop the library from being used is raised first, since mining takes long."""
        from ...streams.registry import check_layout_fits
        from ...streams.state_topic import collected_layout
        from .history import read_topic_history
        from .publish import check_before_mining

        collected = collected_layout(self.kafka)
        try:
            check_layout_fits(self.job.layout, collected)
        except TercetError as error:
            raise TercetError(f"the workers could not use such a library: {error}") from None
        if self.publish and not self.force:
            job = self.job
            check_before_mining(self.kafka, collected, job.mining.serves, job.question, job.companions.on)
        return read_topic_history(self._bars)

    @cached_property
    def _bars(self) -> "BarsTopicReader":
        from ...streams.state_topic import BarsTopicReader

        return BarsTopicReader(self.kafka, self.job.layout)

    def _read_files(self) -> History:
        if self._seed is None:
            self._seed = self.job.read(self.files)
        return self._seed

    def _deliver(self, library: Library, history: History) -> str:
        self.team.progress.close()
        library.save(self.out)
        result = f"Wrote {self.out}"
        log.info("\n".join([*summarise_library(library), result]))
        if self.publish:
            from .publish import ActiveLibraryKept, publish_if_better

            try:
                result = publish_if_better(self.kafka, library, self.force, history, self._live)
            except ActiveLibraryKept as refusal:
                result = f"The active library stays: {refusal}"
            log.info(result)
        return result

    def _report(self, result: str, succeeded: bool = True) -> None:
        if self.team.rank == 0 and self.publish:
            from ...streams.registry import report_mining

            with suppress(TercetError):  # with no broker, the report's age is what raises the alarm
                report_mining(self.kafka, result, succeeded, self.interval_s)
