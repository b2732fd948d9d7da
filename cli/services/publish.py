"""The gate for new libraries: publishes one only if workers can use it and it is no worse than the active one.

Each question has its own gate. The *incumbent* is the question's active library that serves the same series now.
docs/libraries.md lists the rules.
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from ...miner.compare import compare, describe_novelty, have_same_layout, swap_forecasts, with_forecasts_of
from ...miner.forecast_gate import describe_lost_forecasts, describe_worse_forecasts
from ...models.history import History
from ...models.task_set import most_specific
from ...reports.library import name_library
from ...schemas.control import Scope
from ...schemas.errors import TercetError, list_names
from ...schemas.library import Library
from ...schemas.settings import Kafka, Layout, Question
from ...schemas.time import DAY_US, iso, to_us
from ...streams.deletions import Deletions
from ...streams.registry import (
    LibraryRegistry,
    check_layout_fits,
    check_other_questions_go_on,
    describe_question_change,
    layout_differences,
    publish,
    read_registry,
    select_libraries,
    warn_of_refusals,
)
from ...streams.state_topic import collected_layout
from .history import read_mined_history
from .series import gone_series

log = logging.getLogger(__name__)


class ActiveLibraryKept(TercetError):
    """Raised when a usable library is not published, because the incumbent is better or is held."""


def publish_each(
    kafka: Kafka, libraries: Sequence[Library], force: bool, mined: History | None = None, live: History | None = None
) -> Iterator[str | TercetError]:
    """Puts each library through its own gate, and yields what `publish_if_better` returns or raises for it."""
    questions = [library.question.name for library in libraries]
    if len(libraries) > 1 and not (live or force) and read_registry(kafka).manifests():
        live = read_mined_history(kafka, libraries[0].layout)  # once for all
    for library in libraries:
        same_bars = live if library.layout == libraries[0].layout else None
        try:
            yield publish_if_better(kafka, library, force, mined, same_bars, questions if force else ())
        except TercetError as refusal:
            yield refusal


def publish_if_better(
    kafka: Kafka,
    library: Library,
    force: bool,
    mined: History | None = None,
    live: History | None = None,
    replaced: Collection[str] = (),
) -> str:
    """Publishes a library if it passes the gate, and returns a sentence that says what was done.

    `force` skips every test but those for a hold, for deleted series, and for harm to other questions than those being
    `replaced` too. `mined` is the library's own history, if it has just been mined. It is used for the comparison if
    the bars topic has too little, and it allows the better decisions to be published with the better forecasts. `live`
    is the bars topic, if the caller has read it already.
    """
    registry = read_registry(kafka)
    collected = collected_layout(kafka)
    glob = library.policy.serves
    selection = select_libraries(registry, collected)
    active = selection.by_glob(library.question.name)
    if glob in active and active[glob].id == library.id:
        return f"Library {name_library(library)} is already active."

    refusal = f"library {name_library(library)} was not published"
    _check_not_held(registry, library.scope, refusal)
    try:
        if not force:
            _check_usable(library, collected, active)
        check_other_questions_go_on(library, selection, replaced)
        if gone := gone_series(kafka, Deletions.of(registry).among(library.series)):
            raise TercetError(
                f"it was mined on {list_names(gone)}, deleted from this app. Mine it again with --publish"
            )
    except TercetError as error:
        raise TercetError(f"{refusal}: {error}") from None

    incumbent = _incumbent(active, glob)
    changes = f" {describe_novelty(library, incumbent)}" if incumbent else ""
    published_at = None
    if incumbent and not force:
        histories = [live or read_mined_history(kafka, library.layout)]
        if mined:
            histories.append(mined)
        histories = [history.only(glob) for history in histories]
        has_deleted = bool(Deletions.of(registry).hidden_in(incumbent))  # then no part of it may be published again
        is_no_worse, reason = compare(library, incumbent, *histories)
        worse_forecasts = describe_worse_forecasts(library, incumbent, *histories)
        if not is_no_worse:
            combined = with_forecasts_of(library, incumbent) if mined and not worse_forecasts else None
            if not combined or combined.id == incumbent.id or has_deleted:
                raise ActiveLibraryKept(f"{refusal}, as it is worse. {reason} --force overrides")
            changes = f" It has the forecasts of {library.id}, and the better decisions of {incumbent.id}."
            library = combined
            published_at = registry.manifest(incumbent.id).published  # so that old decisions still raise the alert
        elif worse_forecasts:
            if has_deleted or not (mined and have_same_layout(library, incumbent)):
                raise ActiveLibraryKept(f"{refusal}, as it is worse. {worse_forecasts} --force overrides")
            changes += f" It has the decisions of {library.id}, and the better forecasts of {incumbent.id}."
            library = swap_forecasts(library, incumbent)
            log.warning(worse_forecasts)
        log.info(reason)
        _check_not_held(registry.catch_up(), library.scope, refusal)  # comparing takes a while

    publish(kafka, library, registry, published_at)
    warn_of_refusals(registry, collected)
    return f"Published {name_library(library)} to {kafka.app}.libraries.{changes}"


def check_before_mining(
    kafka: Kafka, collected: Layout | None, glob: str, question: Question, tasks: Collection[str]
) -> None:
    """Raises TercetError if the gate would refuse any library with this question and these optional tasks."""
    incumbent = _incumbent(select_libraries(read_registry(kafka), collected).by_glob(question.name), glob)
    if incumbent:
        _check_same_question(incumbent, question)
        _check_no_task_stops(incumbent, tasks)


def _incumbent(active: dict[str, Library], glob: str) -> Library | None:
    """The active library of this glob or, for a new glob, the broader one that would lose its series."""
    if glob in active:
        return active[glob]
    broader = [other for other in active if fnmatchcase(glob, other)]
    return active[most_specific(broader, glob)] if broader else None


def _displaced_libraries(library: Library, active: dict[str, Library]) -> list[Library]:
    """The active libraries that would lose to this one some of the series that it was mined on."""
    glob = library.policy.serves
    displaced_globs = set()
    for series in library.series:
        matching = [other for other in active if fnmatchcase(series, other)]
        if matching and fnmatchcase(series, glob) and most_specific([*matching, glob], series) == glob:
            displaced_globs.add(most_specific(matching, series))
    return [active[other] for other in sorted(displaced_globs)]


def _check_not_held(registry: LibraryRegistry, scope: Scope, refusal: str) -> None:
    for manifest in registry.manifests():
        if manifest.held and manifest.scope == scope:
            raise ActiveLibraryKept(f"{refusal}: {manifest.id} is held until `tercet library release`")


def _check_usable(library: Library, collected: Layout | None, active: dict[str, Library]) -> None:
    """Raises TercetError if workers could not run the library, or if its consumers would lose something."""
    incumbent = _incumbent(active, library.policy.serves)
    check_layout_fits(library.layout, collected)
    for displaced in filter(None, (incumbent, *_displaced_libraries(library, active))):
        _check_same_question(displaced, library.question)
    if incumbent:
        _check_no_task_stops(incumbent, library.companions.present)
        if lost := describe_lost_forecasts(library, incumbent):
            raise TercetError(lost)
    _check_shared_layout(library, active)
    if incumbent:
        _check_not_mined_into_the_future(library, incumbent)


def _check_same_question(displaced: Library, question: Question) -> None:
    if change := describe_question_change(question, displaced):
        raise TercetError(
            f"{change}, so decisions would change their meaning. Ask the same question, or give --force once the "
            "consumers are ready. To ask both, name one with --question"
        )


def _check_no_task_stops(incumbent: Library, tasks: Collection[str]) -> None:
    if lost := [task for task in incumbent.companions.present if task not in tasks]:
        raise TercetError(
            f"the {' and '.join(lost)} of library {incumbent.id} would stop. Mine with --{' --'.join(lost)}, or give "
            "--force to do without"
        )


def _check_shared_layout(library: Library, active: dict[str, Library]) -> None:
    for glob, other in active.items():
        if glob == library.policy.serves:
            continue
        if differences := layout_differences(library.layout, other.layout, f"the library for {glob!r}"):
            raise TercetError(
                f"it was mined with {differences}. An app's libraries share one layout. To change it for all, publish "
                "each with --force"
            )


def _check_not_mined_into_the_future(library: Library, incumbent: Library) -> None:
    tomorrow_us = to_us(datetime.now(UTC)) + DAY_US
    if library.mined_until_us > tomorrow_us >= incumbent.mined_until_us:
        raise TercetError(
            f"its history runs to {iso(library.mined_until_us)}, so it would abstain until then. Leave the bars with a "
            "wrong time out, with --until or --serves"
        )
