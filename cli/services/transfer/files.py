"""The files of an export: how each kind is written and read. docs/export.md describes them for other programs."""

import os
from collections.abc import Iterable, Iterator
from hashlib import file_digest, sha256
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ....models.bars import NEVER, Bars
from ....models.bars.tables import FIRST_COVARIATE
from ....schemas.control import CHUNK_BYTES, CHUNK_PREFIX
from ....schemas.errors import TercetError
from ....schemas.export import MANIFEST_NAME, ExportedFile, ExportManifest, FileKind
from ....schemas.settings import Layout
from ....streams.bars_topic import BarArchive
from ....streams.transfer.series_state import StateRow
from ....streams.transfer.unread import UnreadTick

_BYTES_PER_FILE = 32 << 20  # of state or of ticks, before compression
_ROW_OVERHEAD_BYTES = 200
_TIME = pl.Datetime("us", "UTC")
_VALUE_COLUMNS = ["count", "mean", "open", "high", "low", "close"]
_STATE_COLUMNS = pl.Schema(
    {"partition": pl.Int32, "kind": pl.String, "series": pl.String, "page": pl.UInt32, "value": pl.Binary}
)
_TICK_COLUMNS = pl.Schema({"key": pl.Binary, "text": pl.Binary, "kind": pl.String})


class ControlLine(msgspec.Struct, omit_defaults=True):
    """One line of the control file: a record of the libraries topic, or a library in the place of its chunks."""

    key: str = ""
    value: msgspec.Raw = msgspec.Raw()
    library: str = ""
    """The library's id."""
    file: str = ""


class ExportWriter:
    """Writes an export's files into a folder, and notes each one's checksum."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: list[ExportedFile] = []

    def write_bars(self, archive: BarArchive, layout: Layout, since_reset: bool) -> None:
        """Writes one file, sorted by series and time."""
        bars = archive.bars()
        if not len(bars):
            return
        last_ticks_us = np.array([archive.last_ticks_us.get(name, NEVER) for name in archive.names])[bars.series]
        channels = [channel.name for channel in layout.channels]
        frame = pl.DataFrame(bars.values[:, :FIRST_COVARIATE], _VALUE_COLUMNS, orient="row", nan_to_null=True)
        frame = frame.select(
            pl.Series("series", archive.names, pl.String).gather(bars.series),
            pl.Series("time", bars.start_us).cast(_TIME),
            pl.Series("end", bars.end_us).cast(_TIME),
            pl.col("count").cast(pl.Int64),
            pl.exclude("count"),
            last_tick=pl.when(pl.Series((bars.start_us <= last_ticks_us) & (last_ticks_us < bars.end_us)))
            .then(pl.Series(last_ticks_us))
            .cast(_TIME),
        )
        if channels:
            covariates = pl.DataFrame(bars.values[:, FIRST_COVARIATE:], channels, orient="row", nan_to_null=True)
            frame = frame.with_columns(covariates.to_struct("channels"))
        self._write_parquet("bars", frame)
        self.files[-1].since_reset = since_reset

    def write_lines(self, kind: FileKind, lines: list[bytes]) -> None:
        """Writes one file of JSON Lines, unless there are none."""
        if lines:
            self._write(kind, f"{self._next_number(kind)}.jsonl", b"\n".join([*lines, b""]), len(lines))

    def write_library(self, data: bytes) -> str:
        """Writes a library as `tercet mine` would, and returns its path."""
        self._write("libraries", f"{self._next_number('libraries')}.tercet", data, rows=1)
        return self.files[-1].path

    def write_state(self, rows: Iterable[StateRow]) -> None:
        self._write_rows("state", _STATE_COLUMNS, ((row, len(row.value)) for row in rows))

    def write_ticks(self, ticks: Iterable[UnreadTick]) -> None:
        self._write_rows("ticks", _TICK_COLUMNS, ((tick, len(tick.text)) for tick in ticks))

    def write_manifest(self, manifest: ExportManifest) -> None:
        """Completes the export, once all else is on the disk."""
        for folder in {(self._folder / file.path).parent for file in self.files}:
            _sync(folder)
        (self._folder / MANIFEST_NAME).write_bytes(manifest.to_bytes())
        _sync(self._folder / MANIFEST_NAME)
        _sync(self._folder)

    def _write_rows(self, kind: FileKind, columns: pl.Schema, sized_rows: Iterable[tuple[tuple, int]]) -> None:
        rows = []
        size_bytes = 0
        for row, row_bytes in sized_rows:
            rows.append(row)
            size_bytes += row_bytes + _ROW_OVERHEAD_BYTES
            if size_bytes >= _BYTES_PER_FILE:
                self._write_parquet(kind, _frame_of(rows, columns))
                rows = []
                size_bytes = 0
        if rows:
            self._write_parquet(kind, _frame_of(rows, columns))

    def _write_parquet(self, kind: FileKind, frame: pl.DataFrame) -> None:
        buffer = BytesIO()
        frame.write_parquet(buffer)
        self._write(kind, f"{self._next_number(kind)}.parquet", buffer.getvalue(), len(frame))

    def _next_number(self, kind: FileKind) -> str:
        return f"{sum(file.kind == kind for file in self.files):05}"

    def _write(self, kind: FileKind, name: str, data: bytes, rows: int) -> None:
        path = self._folder / kind / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        _sync(path)
        checksum = sha256(data).hexdigest()
        self.files.append(ExportedFile(kind=kind, path=f"{kind}/{name}", bytes=len(data), sha256=checksum, rows=rows))


class ExportReader:
    """Reads an export, once every file of it has proved whole."""

    def __init__(self, folder: Path) -> None:
        """Raises TercetError, naming the file, if anything is missing, cut off or changed."""
        self._folder = folder
        if not folder.is_dir():
            raise TercetError(f"{folder} is not a folder: name one that `tercet export` wrote")
        try:
            if not (folder / MANIFEST_NAME).is_file():
                raise TercetError(f"it has no {MANIFEST_NAME}, so it is no export, or one that was cut off")
            self.manifest = ExportManifest.from_bytes((folder / MANIFEST_NAME).read_bytes())
            for file in self.manifest.files:
                self._check(file)
        except TercetError as error:
            raise TercetError(f"nothing was imported from {folder}: {error}") from None

    def bars(self, layout: Layout, since_reset: bool) -> Iterator[tuple[list[str], Bars, np.ndarray]]:
        """Yields each file's names and bars, and each bar's last backfilled tick or NEVER. New channels are NaN."""
        exported = len(self.manifest.layout.channels)
        for frame in self._frames("bars", since_reset):
            values = np.full((len(frame), FIRST_COVARIATE + len(layout.channels)), np.nan)
            columns = [*frame.select(_VALUE_COLUMNS), *(frame["channels"].struct.unnest() if exported else ())]
            for index, column in enumerate(columns):
                values[:, index] = column.to_numpy()
            series = frame["series"].rle_id().to_numpy().astype(np.int64)
            start_us, end_us, last_ticks_us = (
                frame[name].to_physical().fill_null(NEVER).to_numpy() for name in ("time", "end", "last_tick")
            )
            names = frame["series"].rle().struct.field("value").to_list()
            yield names, Bars(series, start_us, end_us, values), last_ticks_us

    def lines(self, kind: FileKind) -> Iterator[list[bytes]]:
        """Yields the lines of each file of JSON Lines."""
        return map(bytes.splitlines, self._contents(kind))

    def control(self) -> Iterator[tuple[bytes, bytes]]:
        """Yields the keys and values of the libraries topic, in their order."""
        libraries = {file.path for file in self.manifest.files if file.kind == "libraries"}
        for lines in self.lines("control"):
            for line in map(msgspec.json.Decoder(ControlLine).decode, lines):
                if not line.library:
                    yield line.key.encode(), bytes(line.value)
                    continue
                if line.file not in libraries:
                    raise TercetError(f"the export does not list the file of library {line.library!r}")
                data = (self._folder / line.file).read_bytes()
                for number, start in enumerate(range(0, len(data), CHUNK_BYTES)):
                    yield b"%s%s/%d" % (CHUNK_PREFIX, line.library.encode(), number), data[start : start + CHUNK_BYTES]

    def state(self) -> Iterator[StateRow]:
        return (StateRow._make(row) for frame in self._frames("state") for row in frame.iter_rows())

    def ticks(self) -> Iterator[list[UnreadTick]]:
        return (list(map(UnreadTick._make, frame.iter_rows())) for frame in self._frames("ticks"))

    def _contents(self, kind: FileKind, since_reset: bool = False) -> Iterator[bytes]:
        files = (file for file in self.manifest.files if (file.kind, file.since_reset) == (kind, since_reset))
        return ((self._folder / file.path).read_bytes() for file in files)

    def _frames(self, kind: FileKind, since_reset: bool = False) -> Iterator[pl.DataFrame]:
        return map(pl.read_parquet, self._contents(kind, since_reset))

    def _check(self, file: ExportedFile) -> None:
        path = self._folder / file.path
        if not path.is_file():
            raise TercetError(f"{file.path} is missing")
        if (size := path.stat().st_size) != file.bytes:
            raise TercetError(f"{file.path} has {size:,} bytes, and not {file.bytes:,}")
        with path.open("rb") as opened:
            if file_digest(opened, "sha256").hexdigest() != file.sha256:
                raise TercetError(f"{file.path} has been damaged or changed: its SHA-256 is not the manifest's")


def _frame_of(rows: list[tuple[Any, ...]], columns: pl.Schema) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(columns, zip(*rows, strict=True), strict=True)), columns)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
