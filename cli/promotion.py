"""Publishes a library, if it has earned its place."""

import logging

from ..miner.comparing import compare, describe_novelty
from ..miner.history import History
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Kafka, Layout
from ..streams.choosing import check_fit, choose, differences
from ..streams.control import publish, read_shelf
from ..streams.inspecting import collected_layout
from .archive import topic_history

log = logging.getLogger(__name__)


class NoBetter(TercetError):
    """The library is sound, but the active one stays."""


def promote(kafka: Kafka, library: Library, force: bool, history: History | None = None) -> str:
    """Returns what happened, in words. `history` is what to compare on: by default, the bars topic."""
    shelf, collected, glob = read_shelf(kafka), collected_layout(kafka), library.policy.serves
    others = choose(shelf, collected).active
    active = others.pop(glob, None)
    if active and active.id == library.id:
        return f"Library {library.id} is already active."
    if active and shelf.manifest(active.id).held:
        raise NoBetter(f"library {library.id} was not published: {active.id} is held until `tercet library release`")
    if not force:
        _check_fit(library, collected, others)
        if active:
            recent = history or topic_history(kafka, library.layout)
            is_no_worse, account = compare(library, active, recent.only(glob))
            if not is_no_worse:
                raise NoBetter(f"library {library.id} was not published, as it is worse. {account} --force overrides")
            log.info(account)
    publish(kafka, library)
    novelty = f" {describe_novelty(library, active)}" if active else ""
    return f"Published {library.id} to {kafka.app}.libraries.{novelty}"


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
