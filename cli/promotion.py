"""Publishes a library, if it has earned its place."""

import logging
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from ..miner.comparing import compare, describe_novelty
from ..miner.history import History
from ..models.decisions.panel import most_specific
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Kafka, Layout
from ..schemas.spans import DAY_US
from ..schemas.times import iso, to_us
from ..streams.choosing import check_fit, choose, differences
from ..streams.control import publish, read_shelf
from ..streams.inspecting import collected_layout
from .archive import topic_history

log = logging.getLogger(__name__)


class NoBetter(TercetError):
    """The library is sound, but the active one stays."""


def promote(kafka: Kafka, library: Library, force: bool, mined: History | None = None) -> str:
    """Returns what happened, in words. It is compared on the bars topic or, if that has too little, on `mined`."""
    shelf, collected, glob = read_shelf(kafka), collected_layout(kafka), library.policy.serves
    before = choose(shelf, collected).active
    if glob in before and before[glob].id == library.id:
        return f"Library {library.id} is already active."
    refusal = f"library {library.id} was not published"
    for held in (each for each in shelf.manifests() if each.held and each.serves == glob):
        raise NoBetter(f"{refusal}: {held.id} is held until `tercet library release`")
    # For a new glob, the rival is the broader library that it would take its series from.
    broader = [other for other in before if fnmatchcase(glob, other)]
    rival = before.get(glob) or (before[most_specific(broader, glob)] if broader else None)
    if not force:
        _check_fit(library, collected, {other: active for other, active in before.items() if other != glob})
    if rival and not force:
        if library.mined_until_us > to_us(datetime.now(UTC)) + DAY_US >= rival.mined_until_us:
            raise TercetError(
                f"{refusal}: its history runs to {iso(library.mined_until_us)}, so it would abstain until then. Leave "
                "the bars with a wrong time out, with --until or --serves"
            )
        histories = [topic_history(kafka, library.layout), *filter(None, [mined])]
        is_no_worse, account = compare(library, rival, *(history.only(glob) for history in histories))
        if not is_no_worse:
            raise NoBetter(f"{refusal}, as it is worse. {account} --force overrides")
        log.info(account)
    publish(kafka, library)
    warn_of_refusals(kafka)
    novelty = f" {describe_novelty(library, rival)}" if rival else ""
    return f"Published {library.id} to {kafka.app}.libraries.{novelty}"


def warn_of_refusals(kafka: Kafka) -> None:
    for library_id, why in choose(read_shelf(kafka), collected_layout(kafka)).refused.items():
        log.warning(f"Workers refuse library {library_id}: {why}")


def _check_fit(library: Library, collected: Layout | None, others: dict[str, Library]) -> None:
    try:
        check_fit(library.layout, collected)
    except TercetError as error:
        raise TercetError(f"library {library.id} was not published: {error}") from None
    for glob, other in others.items():
        if different := differences(library.layout, other.layout, f"the library for {glob!r}"):
            raise TercetError(
                f"library {library.id} was not published: it was mined with {different}. An app's libraries share one "
                "layout. To change it for all, publish each with --force"
            )
