"""One partition's RocksDB database, with the checks that notice damage to it."""

from collections.abc import Iterable, Iterator

from rocksdict import Rdict, WriteBatch

from ...schemas.errors import TercetError
from .state_format import CHANGELOG_OFFSET_KEY, WRITE_MARKER_PREFIX, StateRecord, is_local_key, write_marker_key

_MAX_WRITE_BYTES = 4 << 20
_SIGNS_OF_DAMAGE = ("Corruption", "No such file")


class DamagedStore(TercetError):
    """The local copy of the state cannot be trusted. It can be deleted and restored from the changelog."""


class StateStore:
    """A local copy of one partition's changelog, up to a known offset. It holds committed state only.

    Any method raises DamagedStore when it meets damage, which may be long after the store was opened.

    If its manifest is cut short, RocksDB opens with no error but without a file from the middle of its history. So
    each write adds a numbered marker and deletes the one before it, and the first also adds marker 0, which stays. Any
    other set of markers than 0 and one more means that writes have gone missing.

    >>> from tempfile import TemporaryDirectory
    >>> from rocksdict import Options
    >>> with TemporaryDirectory() as folder, Rdict(folder, Options(raw_mode=True)) as database:
    ...     store = StateStore(database)
    ...     store.apply([(b"open/a", b"1"), (b"open/b", b"2"), (b"open/a", b"")], next_offset=3)
    ...     list(store.scan(b"open/")), store.changelog_offset
    ([(b'b', b'2')], 3)
    """

    def __init__(self, database: Rdict) -> None:
        self._database = database
        self.is_damaged = False
        markers = sorted(int(number) for number, _ in self._scan(WRITE_MARKER_PREFIX))
        if markers and (len(markers) != 2 or markers[0] != 0):
            raise self._mark_damaged("some of its writes are missing")
        self._write_count = max(markers, default=0)

    @property
    def changelog_offset(self) -> int:
        """The offset of the first changelog record that the store has not applied."""
        return int(self.get(CHANGELOG_OFFSET_KEY) or 0)

    def get(self, key: bytes) -> bytes | None:
        """Returns a key's value, or None if it has none."""
        try:
            return self._database.get(key)
        except Exception as error:  # rocksdict raises nothing narrower
            raise self._mark_damaged(error) from None

    def scan(self, prefix: bytes) -> Iterator[StateRecord]:
        """Yields the changelog's records under a prefix, with the prefix taken off their keys."""
        for key, value in self._scan(prefix):
            if prefix or not is_local_key(key):
                yield key, value

    def apply(self, records: Iterable[StateRecord], next_offset: int) -> None:
        """Writes changelog records, which end at `next_offset`. An empty value is a tombstone, and deletes its key.

        The offset goes in last, so after a crash midway the changelog supplies these records again.
        """
        batch = WriteBatch(raw_mode=True)
        batch_bytes = 0
        for key, value in records:
            if value:
                batch.put(key, value)
            else:
                batch.delete(key)
            batch_bytes += len(value)
            if batch_bytes > _MAX_WRITE_BYTES:
                self._write(batch)
                batch = WriteBatch(raw_mode=True)
                batch_bytes = 0
        batch.put(CHANGELOG_OFFSET_KEY, b"%d" % next_offset)
        self._write(batch)

    def _scan(self, prefix: bytes) -> Iterator[StateRecord]:
        cursor = self._database.iter()
        try:
            cursor.seek(prefix)
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key[len(prefix) :], cursor.value()
                cursor.next()
            cursor.status()  # raises, where the loop above would only stop
        except Exception as error:
            raise self._mark_damaged(error) from None
        finally:
            del cursor  # it keeps the database open, and a traceback would keep it

    def _write(self, batch: WriteBatch) -> None:
        if self._write_count:
            batch.delete(write_marker_key(self._write_count))
        else:
            batch.put(write_marker_key(0), b"")
        self._write_count += 1
        batch.put(write_marker_key(self._write_count), b"")
        try:
            self._database.write(batch)
        except Exception as error:
            # Damage that a background compaction has met is reported by the next write. A full disk is not damage.
            if any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise self._mark_damaged(error) from None
            raise TercetError(f"cannot write to --data-dir: {error}") from None

    def _mark_damaged(self, cause: object) -> DamagedStore:
        """Returns the error for the caller to raise."""
        self.is_damaged = True
        return DamagedStore(f"the copy of the state in --data-dir is damaged ({cause})")
