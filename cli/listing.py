"""An app's published libraries, as entries and in words."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..miner.summary import describe_question
from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from ..schemas.times import iso, to_us
from ..streams.choosing import Choice, choose, companions_of
from ..streams.control import read_shelf
from ..streams.inspecting import collected_layout
from ..streams.shelf import Shelf


def list_libraries(kafka: Kafka) -> list[dict[str, Any]]:
    shelf = read_shelf(kafka)
    return list(library_entries(shelf, choose(shelf, collected_layout(kafka)), shelf.newest_first()))


def library_entries(shelf: Shelf, choice: Choice, ids: Iterable[str]) -> Iterator[dict[str, Any]]:
    active = {library.id: library for library in choice.active.values()}
    for library_id in ids:
        entry = {"id": library_id, "active": library_id in active, "refused": choice.refused.get(library_id)}
        with suppress(TercetError):  # a damaged one is listed with what is known of it
            manifest = shelf.manifest(library_id)
            entry |= {"held": manifest.held, "serves": manifest.serves, "published": iso(to_us(manifest.published))}
            library = active.get(library_id) or shelf.get(library_id)
            entry |= {
                "question": describe_question(library),
                "mined_until": iso(library.mined_until_us),
                "proven": any(library.policy.proven),
                "check": library.validation.check.model_dump(),
                "companions": companions_of(library),
            }
        yield entry


def library_lines(entries: list[dict[str, Any]]) -> Iterator[str]:
    for entry in entries:
        state = "refused" if entry["refused"] else "held" if entry.get("held") else "active" if entry["active"] else ""
        if entry["refused"] or "check" not in entry:
            yield f"{entry['id']}  {state:7} {entry['refused'] or 'damaged'}"
        else:
            skill = f"came true {entry['check']['hit_rate']:.1%} in its check" if entry["proven"] else "no proven skill"
            also = f"; with {', '.join(entry['companions'])}" if entry["companions"] else ""
            yield (
                f"{entry['id']}  {state:7} for {entry['serves']!r}, published {entry['published'][:19]}Z, "
                f"mined to {entry['mined_until']}; {entry['question']}; {skill}{also}"
            )
