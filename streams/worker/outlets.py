"""Which companion topics a worker writes."""

import logging

from ...schemas.library import Library
from ...schemas.rights import Right
from ...schemas.settings import Companions, Kafka
from ..cluster import TopicFacts, connect
from ..security.access import NotAllowed, denied, missing_rights
from .watchdog import fatal_errors

log = logging.getLogger(__name__)


class Outlets:
    """Whatever a library carries is written, unless it is switched off or Kafka does not allow it.

    So a worker needs no topic or right beyond those of its own switches, which it checks as it starts.
    """

    def __init__(self, kafka: Kafka, switches: Companions, facts: dict[str, TopicFacts]) -> None:
        self._kafka, self._switches, self._facts = kafka, switches, facts

    def open_for(self, library: Library) -> list[str]:
        """The kinds to write, whose topics are then among the facts. Blocks."""
        kinds = []
        for kind, model in library.companions:
            is_on, is_unset = getattr(self._switches, kind), kind not in self._switches.model_fields_set
            if model is None and is_on:
                log.warning(f"library {library.id} has no {kind}: mine it with --{kind}")
            elif model is not None and (is_on or (is_unset and self._provide(kind, library.id))):
                kinds.append(kind)
        return kinds

    def _provide(self, kind: str, library_id: str) -> bool:
        kafka = self._kafka
        with fatal_errors():  # a broker that is away is no reason to go on without records, or to refuse the library
            try:
                with connect(kafka, [kind]) as cluster:
                    topic = cluster.needed[kind]
                    facts = cluster.ensure_topics()[topic]
                    if missing := missing_rights(kafka, cluster.metadata([topic]), [Right("Write", "topic", topic)]):
                        raise denied(kafka, *missing)
            except NotAllowed as refusal:
                log.warning(
                    f"the {kind} of library {library_id} are not written: {refusal}, given --{kind}. "
                    "Then start the worker again"
                )
                return False
        self._facts[topic] = facts
        return True
