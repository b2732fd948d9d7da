"""An app's published libraries as plain entries, for `library list` and `status`."""

from contextlib import suppress

from ...reports.library import describe_question
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.status import LibraryEntry
from ...schemas.time import iso, to_us
from ...streams.registry import LibraryRegistry, LibrarySelection, read_registry, select_libraries
from ...streams.state_topic import collected_layout


def list_libraries(kafka: Kafka, question: str | None = None) -> list[LibraryEntry]:
    """Returns an entry for each published library, or each of one question, newest first."""
    registry = read_registry(kafka)
    return library_entries(registry, select_libraries(registry, collected_layout(kafka)), question)


def library_entries(
    registry: LibraryRegistry, selection: LibrarySelection, question: str | None = None
) -> list[LibraryEntry]:
    """The same, for a registry that has been read."""
    return [_library_entry(library_id, registry, selection) for library_id in _library_ids(registry, question)]


def libraries_in_force(
    registry: LibraryRegistry, selection: LibrarySelection, question: str | None
) -> list[LibraryEntry]:
    """Returns an entry for each active library, and for each that the workers refuse."""
    shown = {*selection.refused, *(library.id for library in selection.active.values())}
    ids = (library_id for library_id in _library_ids(registry, question) if library_id in shown)
    return [_library_entry(library_id, registry, selection) for library_id in ids]


def _library_ids(registry: LibraryRegistry, question: str | None) -> list[str]:
    if question is None:
        return registry.newest_first()
    return [manifest.id for manifest in registry.manifests() if manifest.question == question]


def _library_entry(library_id: str, registry: LibraryRegistry, selection: LibrarySelection) -> LibraryEntry:
    active = {library.id: library for library in selection.active.values()}
    entry: LibraryEntry = {
        "id": library_id,
        "active": library_id in active,
        "refused": selection.refused.get(library_id),
    }
    with suppress(TercetError):  # a damaged one is listed with what is known of it
        manifest = registry.manifest(library_id)
        entry |= {"held": manifest.held, "serves": manifest.serves, "published": iso(to_us(manifest.published))}
        entry["question_name"] = manifest.question
        library = active.get(library_id) or registry.get(library_id)
        validation = library.validation
        entry |= {
            "question": describe_question(library),
            "mined_until": iso(library.mined_until_us),
            "proven": library.has_proven_skill,
            "check": (
                validation.by_outcome[0] if library.question.outcome.is_warning else validation.check
            ).model_dump(),
            "companions": list(library.companions.present),
        }
    return entry
