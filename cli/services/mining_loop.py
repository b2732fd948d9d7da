"""Mining for a live app: reads the bars topic, mines and publishes, once or at an interval."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ...miner.history import without_short_series
from ...miner.job import MiningJob
from ...miner.questions import mine_questions
from ...models.history import History
from ...models.parallel import Communicator
from ...reports.library import summarise_libraries
from ...schemas.control import Scope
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
    _last_mined: tuple[int, int] | None = field(default=None, init=False)
    """How many bars the history had, and how many records had been read. Each may change without the other."""
    _said: set[str] = field(default_factory=set, init=False)
    _last_failure: str = field(default="", init=False)
    _refused: dict[str, str] = field(default_factory=dict, init=False)
    """On the first rank, by question, why the gate would refuse any library that this round could mine for it."""

    def run_once(self) -> None:
        """Mines a library for each question, and prints their ids."""
        try:
            with self.comm.failing_together():
                history, jobs, _ = self.comm.broadcast(self._prepare_round)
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
                    mined = self._run_round()
                if mined:
                    interval_s = self.interval_s
                    self._last_mined = mined
            except Exception as error:
                if self.comm.rank == 0:
                    log.error(str(error), exc_info=not isinstance(error, TercetError))
                self._report(str(error), succeeded=False)
            time.sleep(max(0.0, began + interval_s - time.monotonic()))

    def _run_round(self) -> tuple[int, int] | None:
        """Mines if the bars have changed. Returns a new `_last_mined`, or None while they are too few to mine."""
        history, jobs, records_read = self.comm.broadcast(self._prepare_round)
        mined = len(history.bars), records_read
        if mined == self._last_mined:
            self._report(self._last_failure or "No new bars since the last mining.", not self._last_failure)
            return mined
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
        return mined if libraries else None

    def _prepare_round(self) -> tuple[History, list[MiningJob], int]:
        """The history, the jobs of the questions that the gate would not refuse, and the count of records read."""
        history = self._read_history()
        jobs = [job for job in self.jobs if job.question.name not in self._refused]
        return history, jobs, self._bars_reader.records_read if self.interval_s else 0

    def _read_history(self) -> History:
        period = self.jobs[0].period
        history = self._without_deleted(self._read_files())
        self._topic_history = None  # or the last round's bars would be held beside the new
        topic_history = self._read_topic() if self.interval_s or not self.files else None
        if topic_history:
            history = history.continued_by(topic_history)
        if self._last_mined is None:
            period.check(history, may_fail=not self.interval_s)
        history = period.apply(history)
        if topic_history:  # the gate must not judge by what was left out
            self._topic_history = without_short_series(period.apply(topic_history))
        return history if self.until_us is None else history.until(self.until_us)

    def _without_deleted(self, history: History) -> History:
        """A seed is older than any deletion. Other files may be of a series that has come back."""
        if not history.series:
            return history
        from ...streams.deletions import Deletions
        from ...streams.registry import read_registry
        from .series import gone_series

        deleted = Deletions.of(read_registry(self.kafka)).among(history.series)
        gone = set(deleted if self.interval_s else gone_series(self.kafka, deleted))
        if not gone:
            return history
        self._say_once(f"Leaving out {len(gone):,} of the files' series, which have been deleted from the app.")
        return history.of_series([name for name in history.series if name not in gone])

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.info(message)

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
        history = read_topic_history(self._bars_reader)
        if self._bars_reader.is_truncated and self.jobs[0].period.since_us is None:
            self._say_once("Mining each series' latest bars, of a longer history. --since goes further back.")
        return history

    @cached_property
    def _bars_reader(self) -> "BarsTopicReader":
        """One reader for all rounds, so that each fetches only the new bars."""
        from .history import mining_reader

        examples = max(job.mining.examples for job in self.jobs)
        return mining_reader(self.kafka, self.jobs[0].layout, examples, self.jobs[0].period.since_us, self.until_us)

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

            scopes = [Scope(job.question.name, job.mining.serves) for job in self.jobs]
            with suppress(TercetError):  # with no broker, the last report's age is what raises the alert
                report_mining(self.kafka, scopes, result, succeeded, self.interval_s)
