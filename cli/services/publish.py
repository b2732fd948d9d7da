"""Publishes a library, if it has earned its place."""

import logging
from collections.abc import Collection
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from ...miner.compare import compare, describe_novelty, with_forecasts_of
from ...models.history import History
from ...models.task_set import most_specific
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Kafka, Layout, Question
from ...schemas.time import DAY_US, iso, to_us
from ...streams.registry import (
    LibraryRegistry,
    check_layout_fits,
    companions_of,
    describe_question_change,
    layout_differences,
    publish,
    read_registry,
    select_libraries,
    warn_of_refusals,
)
from ...streams.state_topic import BarsTopicReader, collected_layout
from .history import read_topic_history

log = logging.getLogger(__name__)


class ActiveLibraryKept(TercetError):
    """The library is sound, but the active one stays."""


def publish_if_better(
    kafka: Kafka, library: Library, force: bool, mined: History | None = None, live: History | None = None
) -> str:
    """Returns what happened, in words. It is compared on the bars topic or, if that has too little, on `mined`.

    If it has just been mined and is worse, its forecasts alone are published, with the active decisions. `live` is the
    bars topic as it was read for mining, which spares two more copies of it.
    """
    shelf = read_registry(kafka)
    collected = collected_layout(kafka)
    glob = library.policy.serves
    active = select_libraries(shelf, collected).active
    refusal = f"library {library.id} was not published"
    if glob in active and active[glob].id == library.id:
        return f"Library {library.id} is already active."
    _check_not_held(shelf, glob, refusal)
    rival = _rival(active, glob)
    dated = None
    novelty = f" {describe_novelty(library, rival)}" if rival else ""
    if not force:
        try:
            _check_usable(library, collected, active)
        except TercetError as error:
            raise TercetError(f"{refusal}: {error}") from None
    if rival and not force:
        histories = [live or read_topic_history(BarsTopicReader(kafka, library.layout)), *filter(None, [mined])]
        is_no_worse, account = compare(library, rival, *(history.only(glob) for history in histories))
        if not is_no_worse:
            mixed = with_forecasts_of(library, rival) if mined else None
            if not mixed or mixed.id == rival.id:
                raise ActiveLibraryKept(f"{refusal}, as it is worse. {account} --force overrides")
            novelty = f" It has the forecasts of {library.id}, and the better decisions of {rival.id}."
            # so that old decisions still raise the alert
            library = mixed
            dated = shelf.manifest(rival.id).published
        log.info(account)
        _check_not_held(shelf.catch_up(), glob, refusal)  # comparing takes a while
    publish(kafka, library, shelf, dated)
    warn_of_refusals(shelf, collected)
    return f"Published {library.id} to {kafka.app}.libraries.{novelty}"


def check_before_mining(
    kafka: Kafka, collected: Layout | None, glob: str, question: Question, kinds: Collection[str]
) -> None:
    """Raises TercetError if a library would be refused for its question, or for having only these companions."""
    rival = _rival(select_libraries(read_registry(kafka), collected).active, glob)
    _check_same_question(rival, question)
    _check_none_lost(rival, kinds)


def _rival(active: dict[str, Library], glob: str) -> Library | None:
    """For a new glob, it is the broader library that would lose its series."""
    broader = [other for other in active if fnmatchcase(glob, other)]
    return active.get(glob) or (active[most_specific(broader, glob)] if broader else None)


def _overlapped(library: Library, active: dict[str, Library]) -> list[Library]:
    """The active libraries that would lose to this one some of the series that it was mined on."""
    glob = library.policy.serves
    losers = set()
    for series in library.series:
        matching = [other for other in active if fnmatchcase(series, other)]
        if matching and fnmatchcase(series, glob) and most_specific([*matching, glob], series) == glob:
            losers.add(most_specific(matching, series))
    return [active[other] for other in sorted(losers)]


def _check_same_question(displaced: Library | None, question: Question) -> None:
    if displaced and (change := describe_question_change(question, displaced)):
        raise TercetError(
            f"{change}, so decisions would change their meaning. Ask the same question, or give --force once the "
            "consumers are ready"
        )


def _check_not_held(shelf: LibraryRegistry, glob: str, refusal: str) -> None:
    if held := [each.id for each in shelf.manifests() if each.held and each.serves == glob]:
        raise ActiveLibraryKept(f"{refusal}: {held[0]} is held until `tercet library release`")


def _check_usable(library: Library, collected: Layout | None, active: dict[str, Library]) -> None:
    glob = library.policy.serves
    rival = _rival(active, glob)
    check_layout_fits(library.layout, collected)
    for displaced in (rival, *_overlapped(library, active)):
        _check_same_question(displaced, library.question)
    _check_none_lost(rival, companions_of(library))
    for served, other in active.items():
        if served != glob and (
            different := layout_differences(library.layout, other.layout, f"the library for {served!r}")
        ):
            raise TercetError(
                f"it was mined with {different}. An app's libraries share one layout. To change it for all, publish "
                "each with --force"
            )
    if rival and library.mined_until_us > to_us(datetime.now(UTC)) + DAY_US >= rival.mined_until_us:
        raise TercetError(
            f"its history runs to {iso(library.mined_until_us)}, so it would abstain until then. Leave the bars with a "
            "wrong time out, with --until or --serves"
        )


def _check_none_lost(rival: Library | None, kinds: Collection[str]) -> None:
    if rival and (lost := [kind for kind in companions_of(rival) if kind not in kinds]):
        raise TercetError(
            f"the {' and '.join(lost)} of library {rival.id} would stop. Mine with --{' --'.join(lost)}, or give "
            "--force to do without"
        )
