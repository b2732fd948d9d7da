"""Mining for a live app: reads the bars topic, mines and publishes, once or at an interval."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ...miner.job import MiningJob
from ...miner.questions import mine_questions
from ...models.history import History
from ...models.parallel import Communicator
from ...reports.library import summarise_libraries
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Kafka
from ...schemas.settings.questions import about_question

if TYPE_CHECKING:
    from ...streams.bars_topic import BarsTopicReader

log = logging.getLogger(__name__)

_RETRY_S = 60


class _SomeQuestionsFailed(TercetError):
    """The libraries of some questions were unusable, and those of the others have been through the gate."""


@dataclass(kw_only=True)
class MiningLoop:
    """Runs `tercet mine` when it reads the bars topic, publishes, or both.

    Every rank runs the loop, but only the first reads, writes and talks to Kafka. Kafka's clients are imported where
    they are used, so the other ranks never load them.
    """

    jobs: list[MiningJob]
    """One for each question. They have one layout, and read the same history."""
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
    _last_failure: str = field(default="", init=False)
    _refused: dict[str, str] = field(default_factory=dict, init=False)
    """On the first rank, by question, why the gate would refuse any library that this round could mine for it."""

    def run_once(self) -> None:
        """Mines a library for each question, and prints their ids."""
        try:
            with self.comm.failing_together():
                history, jobs = self.comm.broadcast(self._prepare_round)
                libraries = list(mine_questions(history, jobs, self.comm).values())
                if self.comm.rank == 0:
                    self._report(self._save_and_publish(libraries, history))
                    print(*(library.id for library in libraries), sep="\n")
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
        history, jobs = self.comm.broadcast(self._prepare_round)
        bar_count = len(history.bars)
        if bar_count and bar_count == self._bars_last_mined:
            self._report(self._last_failure or "No new bars since the last mining.", not self._last_failure)
            return bar_count
        too_short: list[str] = []
        libraries = list(mine_questions(history, jobs, self.comm, too_short.append).values())
        if self.comm.rank == 0:
            results = [f"Waiting for bars: {error}" for error in too_short]
            for message in results:
                log.info(message)
            self._last_failure = ""
            try:
                results += [self._save_and_publish(libraries, history)] if libraries else []
            except _SomeQuestionsFailed as error:  # the others must not be mined again each minute
                self._last_failure = str(error)
                log.error(self._last_failure)
            self._report(self._last_failure or " ".join(results), not self._last_failure)
        return bar_count if libraries else 0

    def _prepare_round(self) -> tuple[History, list[MiningJob]]:
        """The history, and the jobs of the questions that the gate would not refuse."""
        history = self._read_history()
        return history, [job for job in self.jobs if job.question.name not in self._refused]

    def _read_history(self) -> History:
        history = self._read_files()
        self._topic_history = None  # or the last round's bars would be held beside the new
        if self.interval_s or not self.files:
            self._topic_history = self._read_topic()
            history = history.continued_by(self._topic_history)
        return history if self.until_us is None else history.until(self.until_us)

    def _read_files(self) -> History:
        if self._file_history is None:
            self._file_history = self.jobs[0].read(self.files)
        return self._file_history

    def _read_topic(self) -> History:
        """Reads the bars topic. Mining takes long, so it first raises what would stop the library from being used."""
        from ...streams.registry import check_layout_fits
        from ...streams.state_topic import collected_layout
        from .history import read_topic_history
        from .publish import check_before_mining

        collected = collected_layout(self.kafka)
        try:
            check_layout_fits(self.jobs[0].layout, collected)
        except TercetError as error:
            raise TercetError(f"the workers could not use such a library: {error}") from None
        self._refused = {}
        for job in self.jobs if self.publish and not self.force else ():
            try:
                check_before_mining(self.kafka, collected, job.mining.serves, job.question, job.tasks)
            except TercetError as error:
                self._refused[job.question.name] = about_question(job.question.name, error)
        if len(self._refused) == len(self.jobs):
            raise TercetError("\n".join(self._refused.values()))
        return read_topic_history(self._bars_reader)

    @cached_property
    def _bars_reader(self) -> "BarsTopicReader":
        """One reader for all rounds, so that each fetches only the new bars."""
        from ...streams.bars_topic import BarsTopicReader

        return BarsTopicReader(self.kafka, self.jobs[0].layout)

    def _save_and_publish(self, libraries: list[Library], history: History) -> str:
        """Returns sentences that say what became of the libraries. Raises TercetError, last, if any was unusable."""
        self.comm.progress.close()
        Library.save_all(libraries, self.out)
        log.info("\n".join([summarise_libraries(libraries), f"Wrote {self.out}"]))
        if not self.publish:
            return f"Wrote {self.out}"
        from .publish import ActiveLibraryKept, publish_each

        results = []
        failures = list(self._refused.values())
        for result in publish_each(self.kafka, libraries, self.force, history, self._topic_history):
            if isinstance(result, str | ActiveLibraryKept):
                results.append(result if isinstance(result, str) else f"The active library stays: {result}")
                log.info(results[-1])
            else:
                failures.append(str(result))
        if failures:
            raise (_SomeQuestionsFailed if results else TercetError)("\n".join(failures))
        return " ".join(results)

    def _report(self, result: str, succeeded: bool = True) -> None:
        """Writes a round's result to the libraries topic, from which workers export it as metrics."""
        if self.comm.rank == 0 and self.publish:
            from ...streams.registry import report_mining

            with suppress(TercetError):  # with no broker, the last report's age is what raises the alert
                report_mining(self.kafka, result, succeeded, self.interval_s)
