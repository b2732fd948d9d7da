"""What the control topic holds, put together from its records."""

from collections import defaultdict
from contextlib import suppress
from hashlib import sha256

from pydantic import ValidationError

from ..schemas.control import BACKFILL_KEY, CHUNK_PREFIX, MANIFEST_PREFIX, MINER_KEY, Backfill, Manifest, MinerReport
from ..schemas.errors import TercetError, first_problem
from ..schemas.library import Library


class Shelf:
    def __init__(self) -> None:
        self.records: dict[bytes, bytes] = {}
        """The latest value of each key, oldest first."""

    def add(self, key: bytes, value: bytes | None) -> None:
        self.records.pop(key, None)
        if value:
            self.records[key] = value

    def newest_first(self) -> list[str]:
        keys = (key for key in reversed(self.records) if key.startswith(MANIFEST_PREFIX))
        return [key.removeprefix(MANIFEST_PREFIX).decode("latin-1") for key in keys]

    def by_preference(self) -> dict[str, list[str]]:
        """For each glob, its libraries in the order in which they are tried. The most recently changed comes first."""
        ranked = defaultdict(list)
        for library_id in self.newest_first():
            try:
                manifest = self.manifest(library_id)
                ranked[manifest.serves].append((not manifest.held, library_id))
            except TercetError:
                ranked["*"].append((True, library_id))
        return {glob: [pair[1] for pair in sorted(pairs, key=lambda pair: pair[0])] for glob, pairs in ranked.items()}

    def manifest(self, library_id: str) -> Manifest:
        written = self.records.get(MANIFEST_PREFIX + library_id.encode("latin-1", "replace"))
        if not written:
            raise TercetError(f"there is no library {library_id!r}: see `tercet library list`")
        try:
            return Manifest.model_validate_json(written)
        except ValidationError as error:
            raise TercetError(f"its manifest is unreadable ({first_problem(error)})") from None

    def manifests(self) -> list[Manifest]:
        """Those that can be read, newest first."""
        found = []
        for library_id in self.newest_first():
            with suppress(TercetError):
                found.append(self.manifest(library_id))
        return found

    def get(self, library_id: str) -> Library:
        """Raises TercetError if it is incomplete or damaged."""
        manifest = self.manifest(library_id)
        data = b"".join(self.records.get(key, b"") for key in manifest.chunk_keys)
        if sha256(data).hexdigest() != manifest.sha256:
            raise TercetError("its chunks are missing or damaged")
        return Library.from_bytes(data)

    def unneeded(self, kept_per_glob: int) -> list[bytes]:
        """The keys of the oldest libraries, manifests first, and of older chunks whose publishing never finished."""
        doomed = [each for ranked in self.by_preference().values() for each in ranked[kept_per_glob:]]
        keys, places = [MANIFEST_PREFIX + each.encode("latin-1") for each in doomed], list(self.records)
        needed = {key for manifest in self.manifests() if manifest.id not in doomed for key in manifest.chunk_keys}
        older = places[: max(map(places.index, keys), default=0)]
        return keys + [key for key in older if key.startswith(CHUNK_PREFIX) and key not in needed]

    @property
    def miner(self) -> MinerReport | None:
        with suppress(ValidationError):
            return MinerReport.model_validate_json(self.records.get(MINER_KEY, b""))
        return None

    @property
    def backfill_token(self) -> str:
        with suppress(ValidationError):
            return Backfill.model_validate_json(self.records.get(BACKFILL_KEY, b"")).token
        return ""
