"""Mines several named questions from one history: a job and a library for each."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ..models.history import History
from ..models.parallel import Communicator
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Mining, Options, Question
from ..schemas.settings.questions import about_question, check_question_limits, options_by_question
from ..schemas.settings.uses import SETTINGS, setting_names
from .dataset import TooLittleHistory
from .job import MiningJob
from .mining import mine_together

_PATTERN_SETTINGS = ("serves", "seed", "clusters", "motifs", "residual_share", "residual_size")


def jobs_of(options: Options) -> list[MiningJob]:
    """A job for each question that the options ask. They differ only in `question` and `mining`."""
    jobs = []
    for own in options_by_question(options, SETTINGS):
        try:
            jobs.append(MiningJob.of(own))
        except TercetError as error:
            if own is options:
                raise
            raise TercetError(about_question(own.given["question"], error)) from None
    check_question_limits(job.question for job in jobs)
    return jobs


def warn_of_unused_options(jobs: Sequence[MiningJob], options: Options) -> None:
    """Names the options that are without effect. One that only some of the questions use is not."""
    if len(jobs) > 1:
        options = Options(options.given, options.explicit.difference(setting_names(Question, Mining)))
    jobs[0].warn_unused(options)


def mine_questions(
    history: History,
    jobs: Sequence[MiningJob],
    comm: Communicator,
    on_too_little: Callable[[str], object] | None = None,
) -> dict[str, Library]:
    """Mines a library for each job, by its question's name. Every rank must call it, and all get the same bytes.

    A question that has too little history raises TooLittleHistory. With `on_too_little`, that is given the message
    instead, and the other questions are mined.
    """
    libraries: dict[str, Library] = {}
    for group in sharing_groups(jobs):
        while group:
            try:
                libraries |= {library.question.name: library for library in mine_together(history, group, comm)}
                break
            except TooLittleHistory as error:
                if not on_too_little:
                    raise
                on_too_little(str(error))
                group = [job for job in group if error.question not in (None, job.question.name)]
    return {job.question.name: libraries[job.question.name] for job in jobs if job.question.name in libraries}


def sharing_groups(jobs: Sequence[MiningJob]) -> list[list[MiningJob]]:
    """The jobs in groups whose libraries can share their patterns and episodes."""
    groups = defaultdict[object, list[MiningJob]](list)
    for job in jobs:
        is_weighted = job.mining.rule == "weighted"
        pattern_settings = (job.window, *(getattr(job.mining, name) for name in _PATTERN_SETTINGS))
        groups[pattern_settings if is_weighted else job.question.name].append(job)
    return list(groups.values())
