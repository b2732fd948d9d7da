"""One partition's RocksDB: a copy of its changelog, up to a known offset. It holds committed state only."""

from collections.abc import Iterable, Iterator

from rocksdict import Rdict, WriteBatch

from ...schemas.errors import TercetError

_APPLIED = b"applied"
_BYTES_A_WRITE = 4 << 20

# If its manifest is cut short, RocksDB opens with no error but without a file from the middle of its history. So each
# write adds a numbered marker and deletes the one before it, and the first also adds marker 0, which stays.
# Any other set of markers than 0 and one more means that writes have gone missing.
_MARKER = b"\xffwrite/"

_SIGNS_OF_DAMAGE = ("Corruption", "No such file")


class DamagedStore(TercetError):
    """The local copy cannot be trusted. It can be deleted and restored from the changelog."""


class StateStore:
    """Raises DamagedStore when it meets damage, which may be long after it was opened."""

    def __init__(self, database: Rdict) -> None:
        self._database = database
        self.is_damaged = False
        markers = sorted(int(number) for number, _ in self._scan(_MARKER))
        if markers and (len(markers) != 2 or markers[0] != 0):
            raise self._damaged("some of its writes are missing")
        self._writes = max(markers, default=0)

    @property
    def applied(self) -> int:
        """The changelog's offset from which to read on."""
        return int(self.get(_APPLIED) or 0)

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._database.get(key)
        except Exception as error:  # rocksdict raises nothing narrower
            raise self._damaged(error) from None

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The changelog's records under a prefix. Keys come without the prefix."""
        for key, value in self._scan(prefix):
            if prefix or not (key == _APPLIED or key.startswith(_MARKER)):
                yield key, value

    def apply(self, records: Iterable[tuple[bytes, bytes]], next_offset: int) -> None:
        """An empty value is a tombstone, and deletes its key.

        The offset goes in last, so after a crash midway the changelog supplies these records again.
        """
        batch = WriteBatch(raw_mode=True)
        size = 0
        for key, value in records:
            if value:
                batch.put(key, value)
            else:
                batch.delete(key)
            size += len(value)
            if size > _BYTES_A_WRITE:
                self._write(batch)
                batch = WriteBatch(raw_mode=True)
                size = 0
        batch.put(_APPLIED, b"%d" % next_offset)
        self._write(batch)

    def _scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        cursor = self._database.iter()
        try:
            cursor.seek(prefix)
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key[len(prefix) :], cursor.value()
                cursor.next()
            cursor.status()  # a cursor that meets an error only stops
        except Exception as error:
            raise self._damaged(error) from None
        finally:
            del cursor  # it keeps the database open, and a traceback would keep it

    def _write(self, batch: WriteBatch) -> None:
        if self._writes:
            batch.delete(b"%s%d" % (_MARKER, self._writes))
        else:
            batch.put(_MARKER + b"0", b"")
        self._writes += 1
        batch.put(b"%s%d" % (_MARKER, self._writes), b"")
        try:
            self._database.write(batch)
        except Exception as error:
            # Damage that a background compaction has met is reported by the next write. A full disk is not damage.
            if any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise self._damaged(error) from None
            raise TercetError(f"cannot write to --data-dir: {error}") from None

    def _damaged(self, cause: object) -> DamagedStore:
        self.is_damaged = True
        return DamagedStore(f"the copy of the state in --data-dir is damaged ({cause})")
