"""Mining for a live app: reads the bars topic, mines and publishes, once or at an interval."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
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
    from ...streams.bars_topic import BarsTopicReader

log = logging.getLogger(__name__)

_RETRY_S = 60


@dataclass(kw_only=True)
class MiningLoop:
    """Runs `tercet mine` when it reads the bars topic, publishes, or both.

    Every rank runs the loop, but only the first reads, writes and talks to Kafka. Kafka's clients are imported where
    they are used, so the other ranks never load them.
    """

    job: MiningJob
    kafka: Kafka
    comm: Communicator
    files: list[Path]
    """The history to mine or, with an interval, the seed that comes before the bars topic."""
    out: Path
    until_us: int | None
    publish: bool
    force: bool
    interval_s: float
    """0 to mine once."""

    _file_history: History | None = field(default=None, init=False)
    _topic_history: History | None = field(default=None, init=False)
    _bars_last_mined: int = field(default=0, init=False)

    def run_once(self) -> None:
        """Mines one library, and prints its id."""
        try:
            with self.comm.failing_together():
                history = self.comm.broadcast(self._read_history)
                library = mine_history(history, self.job, self.comm)
                if self.comm.rank == 0:
                    self._report(self._save_and_publish(library, history))
                    print(library.id)
        except TercetError as error:
            self._report(str(error), succeeded=False)
            raise

    def run_forever(self) -> NoReturn:
        """Mines at each interval. A failed round is reported and retried, but a mistake in the files ends the loop."""
        with self.comm.failing_together():
            if self.comm.rank == 0:
                self._read_files()
        while True:
            began = time.monotonic()
            interval_s = min(self.interval_s, _RETRY_S)
            try:
                with self.comm.failing_together():
                    bar_count = self._run_round()
                if bar_count:
                    interval_s = self.interval_s
                    self._bars_last_mined = bar_count
            except Exception as error:
                if self.comm.rank == 0:
                    log.error(str(error), exc_info=not isinstance(error, TercetError))
                self._report(str(error), succeeded=False)
            time.sleep(max(0.0, began + interval_s - time.monotonic()))

    def _run_round(self) -> int:
        """Mines if there are new bars. Returns how many bars there are, or 0 while they are too few to mine."""
        history = self.comm.broadcast(self._read_history)
        bar_count = len(history.bars)
        if bar_count and bar_count == self._bars_last_mined:
            self._report("No new bars since the last mining.")
            return bar_count
        try:
            library = mine_history(history, self.job, self.comm)
        except TooLittleHistory as error:
            if self.comm.rank == 0:
                message = f"Waiting for bars: {error}"
                log.info(message)
                self._report(message)
            return 0
        if self.comm.rank == 0:
            self._report(self._save_and_publish(library, history))
        return bar_count

    def _read_history(self) -> History:
        history = self._read_files()
        self._topic_history = None  # or the last round's bars would be held beside the new
        if self.interval_s or not self.files:
            self._topic_history = self._read_topic()
            history = history.continued_by(self._topic_history)
        return history if self.until_us is None else history.until(self.until_us)

    def _read_files(self) -> History:
        if self._file_history is None:
            self._file_history = self.job.read(self.files)
        return self._file_history

    def _read_topic(self) -> History:
        """Reads the bars topic. Mining takes long, so it first raises what would stop the library from being used."""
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
            check_before_mining(self.kafka, collected, job.mining.serves, job.question, job.tasks)
        return read_topic_history(self._bars_reader)

    @cached_property
    def _bars_reader(self) -> "BarsTopicReader":
        """One reader for all rounds, so that each fetches only the new bars."""
        from ...streams.bars_topic import BarsTopicReader

        return BarsTopicReader(self.kafka, self.job.layout)

    def _save_and_publish(self, library: Library, history: History) -> str:
        """Returns a sentence that says what became of the library."""
        self.comm.progress.close()
        library.save(self.out)
        result = f"Wrote {self.out}"
        log.info("\n".join([*summarise_library(library), result]))
        if self.publish:
            from .publish import ActiveLibraryKept, publish_if_better

            try:
                result = publish_if_better(self.kafka, library, self.force, history, self._topic_history)
            except ActiveLibraryKept as refusal:
                result = f"The active library stays: {refusal}"
            log.info(result)
        return result

    def _report(self, result: str, succeeded: bool = True) -> None:
        """Writes a round's result to the libraries topic, from which workers export it as metrics."""
        if self.comm.rank == 0 and self.publish:
            from ...streams.registry import report_mining

            with suppress(TercetError):  # with no broker, the last report's age is what raises the alert
                report_mining(self.kafka, result, succeeded, self.interval_s)
