"""The control topic: publishing a library, and putting published ones together again."""

from collections.abc import Iterator
from hashlib import sha256

from pydantic import ValidationError

from ..schemas.control import CHUNK_BYTES, CHUNK_PREFIX, MANIFEST_PREFIX, MAX_CHUNKS, Manifest
from ..schemas.errors import TercetError, first_problem
from ..schemas.library import Library
from ..schemas.settings import Kafka
from .cluster import connect
from .producing import produce

_LIBRARIES_KEPT = 8


def publish(kafka: Kafka, library: Library) -> None:
    """Returns once the library is stored. Workers take it up before any tick that is written afterwards."""
    data = library.to_bytes()
    if len(data) > MAX_CHUNKS * CHUNK_BYTES:
        raise TercetError(f"a library may have at most {MAX_CHUNKS * CHUNK_BYTES >> 20} MiB")
    chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
    manifest = Manifest(version=1, id=library.id, chunks=len(chunks), sha256=sha256(data).hexdigest())
    with connect(kafka) as cluster:
        cluster.ensure_topics()
        topic = cluster.topics.libraries
        produce(kafka, topic, ((0, key, chunk) for key, chunk in zip(manifest.chunk_keys, chunks, strict=True)))
        produce(kafka, topic, [(0, manifest.key, manifest.model_dump_json().encode())])


class Shelf:
    """The latest libraries of the control topic, as its records are added in order."""

    def __init__(self) -> None:
        self._manifests: dict[bytes, bytes] = {}
        self._chunks: dict[bytes, bytes] = {}

    def add(self, key: bytes, value: bytes) -> None:
        if key.startswith(CHUNK_PREFIX):
            self._chunks[key] = value
        elif key.startswith(MANIFEST_PREFIX):
            self._manifests.pop(key, None)
            if value:
                self._manifests[key] = value
            if len(self._manifests) > _LIBRARIES_KEPT:
                oldest = next(iter(self._manifests))
                del self._manifests[oldest]
                prefix = CHUNK_PREFIX + oldest.removeprefix(MANIFEST_PREFIX) + b"/"
                self._chunks = {key: chunk for key, chunk in self._chunks.items() if not key.startswith(prefix)}

    def newest_first(self) -> Iterator[str]:
        return (key.removeprefix(MANIFEST_PREFIX).decode("latin-1") for key in reversed(self._manifests))

    def get(self, library_id: str) -> Library:
        """Raises TercetError if it is incomplete or damaged."""
        try:
            manifest = Manifest.model_validate_json(self._manifests[MANIFEST_PREFIX + library_id.encode("latin-1")])
        except ValidationError as error:
            raise TercetError(f"its manifest is unreadable ({first_problem(error)})") from None
        data = b"".join(self._chunks.get(key, b"") for key in manifest.chunk_keys)
        if sha256(data).hexdigest() != manifest.sha256:
            raise TercetError("its chunks are missing or damaged")
        return Library.from_bytes(data)
