"""`tercet import` beside `tercet feed --backfill` of the same bars, and `tercet export`, on a broker of its own.

Arguments are sizes in bars, by default 10 million. Each series has 10,000 bars of one tick. The history is Parquet,
which is the quickest file for a backfill to read. No worker runs meanwhile, so the backfill's rebuild is not counted.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kafka_commands import TERCET, measure

from tercet.streams.broker import LocalBroker

WRITE_BARS = """
import sys, numpy as np, polars as pl
step, row = np.divmod(np.arange(int(sys.argv[1])), max(1, int(sys.argv[1]) // 10_000))
value = 100 + 10 * np.sin(step / 9 + row) + np.random.default_rng(0).normal(size=len(row))
frame = pl.DataFrame({"time": np.datetime64("2020", "ms") + 60_000 * step, "series": row, "value": value.round(3)})
frame.with_columns(series=pl.format("s{}", "series")).write_parquet("history.parquet")
frame.head(1).with_columns(series=pl.lit("first")).write_parquet("first.parquet")
"""


def rows(address: str, bars: int) -> Iterator[tuple[str, str]]:
    """Backfills a new app, exports it and imports it, and yields each command's name and figures."""

    def command(words: str, app: str = f"app{bars}") -> list[str]:
        return [*TERCET, *words.split(), "--broker", address, "--app", app]

    @contextmanager
    def worker() -> Iterator[None]:
        process = subprocess.Popen(command("worker --layers 6m,3m,1m"), stderr=subprocess.DEVNULL)
        try:
            measure(command("feed first.parquet"))
            measure(command("status --wait"))
            yield
        finally:
            process.terminate()
            process.wait()

    measure([sys.executable, "-c", WRITE_BARS, str(bars)])
    measure(command("topics create"))
    with worker():  # it fixes the length of the bars
        pass
    yield "feed --backfill", measure(command("feed history.parquet --backfill"))
    with worker():  # it builds every series' windows
        yield "export", measure(command(f"export export{bars}"))
    yield "import", measure(command(f"import export{bars}", f"copy{bars}"))
    size_mb = sum(path.stat().st_size for path in Path(f"export{bars}").rglob("*")) / 1e6
    yield f"the export is {size_mb:,.0f} MB", " | | "


def main() -> None:
    with TemporaryDirectory() as folder, LocalBroker(Path(folder, "broker")) as broker:
        os.chdir(folder)
        print("| bars | command | CPU s | wall s | peak MB |\n|--:|---|--:|--:|--:|")
        for bars in map(int, sys.argv[1:] or (10_000_000,)):
            for name, figures in rows(broker.address, bars):
                print(f"| {bars:,} | {name} | {figures} |", flush=True)
        broker.stop(grace_s=0)


if __name__ == "__main__":
    main()
