"""One partition's RocksDB: a copy of its changelog, up to a known offset. It holds committed state only."""

from collections.abc import Iterable, Iterator

from rocksdict import Rdict, WriteBatch

from ...schemas.errors import TercetError

_APPLIED = b"applied"
_BYTES_A_WRITE = 4 << 20


class Store:
    def __init__(self, database: Rdict) -> None:
        self._database = database
        self.get = database.get

    @property
    def applied(self) -> int:
        """The changelog's offset from which to read on."""
        return int(self.get(_APPLIED) or 0)

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Keys come without the prefix."""
        cursor = self._database.iter()
        cursor.seek(prefix)
        while cursor.valid() and (key := cursor.key()).startswith(prefix):
            yield key[len(prefix) :], cursor.value()
            cursor.next()
        cursor.status()  # a cursor that meets an error only stops

    def apply(self, records: Iterable[tuple[bytes, bytes]], next_offset: int) -> None:
        """The offset goes in last, so after a crash midway the changelog supplies these records again."""
        batch, size = WriteBatch(raw_mode=True), 0
        for key, value in records:
            batch.put(key, value)
            size += len(value)
            if size > _BYTES_A_WRITE:
                self._write(batch)
                batch, size = WriteBatch(raw_mode=True), 0
        batch.put(_APPLIED, b"%d" % next_offset)
        self._write(batch)

    def _write(self, batch: WriteBatch) -> None:
        try:
            self._database.write(batch)
        except Exception as error:  # rocksdict raises nothing narrower
            raise TercetError(f"cannot write to --data-dir: {error}") from None
