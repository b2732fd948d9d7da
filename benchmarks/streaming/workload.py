"""Generated ticks: each series ticks once a second, around a wave that a library can learn."""

import asyncio
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer

from tercet.schemas.library import Library
from tercet.schemas.settings import Layout
from tercet.schemas.time import SECOND_US, iso
from tercet.streams.kafka.produce import home_partition

PARTITIONS = 4
START_S = 1_700_000_400  # on a border of every layer used here
TERCET = [sys.executable, "-m", "tercet.cli"]


@dataclass(frozen=True)
class Workload:
    """The size of a backlog, and how its ticks are written."""

    series: int = 1000
    seconds: int = 8000
    first_second: int = 0
    layers: str = "20m,10m,1m"
    backlog_stride: int = 1
    """The seconds between a series' ticks in the backlog, where that only has to fill the windows."""
    covariates: int = 0
    epoch_times: bool = False
    full_precision: bool = False
    ticks_a_message: int = 1
    crc32: bool = False
    """Whether keys are partitioned as librdkafka does by default, so that workers must forward most ticks."""

    @property
    def ticks(self) -> int:
        return self.series * self.seconds

    @property
    def layout(self) -> Layout:
        return Layout(layers=self.layers, channels=[f"c{number}" for number in range(self.covariates)])

    def values(self, seconds: np.ndarray, series: int) -> np.ndarray:
        """Returns values of the shape (seconds, series). A wave lasts about 11 B bars."""
        turns = seconds[:, None] / (self.layout.layers.step.seconds * (11 + np.arange(series) % 7 / 5))
        noise = np.random.default_rng(abs(seconds[0])).standard_normal((len(seconds), series))
        values = 100 + 10 * np.sin(2 * np.pi * turns + np.arange(series)) + 2 * noise
        return values if self.full_precision else values.round(2)

    def history(self, bars: int = 2000) -> pl.DataFrame:
        """Returns the ticks of eight series, for so many earlier B bars of each."""
        layers = self.layout.layers
        seconds = np.arange(-bars * int(layers.step.seconds), 0, max(1, int(layers.finest.seconds) // 10))
        names = [f"series-{number}" for number in range(8)]
        history = {"time": (START_S + seconds).repeat(8), "series": names * len(seconds)}
        return pl.DataFrame(history | {"value": self.values(seconds, 8).ravel()})

    def mine(self, folder: Path) -> Library:
        """Mines a library from that history, with the default settings."""
        self.history().write_parquet(folder / "history.parquet")
        command = [*TERCET, "mine", "history.parquet", "--layers", self.layers]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return Library.load(folder / "library.tercet")


class Sender:
    """Writes a workload's ticks in batches of 64 KiB, as a tuned producer would."""

    def __init__(self, workload: Workload, broker: str, topic: str) -> None:
        self._workload = workload
        self._topic = topic
        self.producer = AIOKafkaProducer(bootstrap_servers=broker, max_batch_size=64 << 10, enable_idempotence=True)
        self._keys = [b"series-%d" % number for number in range(workload.series)]
        homes = [
            zlib.crc32(key) % PARTITIONS if workload.crc32 else home_partition(key, PARTITIONS) for key in self._keys
        ]
        self._members = [np.flatnonzero(np.array(homes) == partition) for partition in range(PARTITIONS)]

    async def send(self, first: int, last: int, stride: int = 1) -> None:
        """Sends the ticks from second `first` up to `last`, and returns once they are stored."""
        workload = self._workload
        acks = []
        seconds = range(first, last, stride)
        values = workload.values(np.array(seconds), workload.series)
        covariates = b"".join(b',"c%d":%d.25' % (number, number) for number in range(workload.covariates))
        templates = [b'{"time":%s,"value":%%r%s}' % (self._time(second), covariates) for second in seconds]
        for partition, members in enumerate(self._members):
            keys = [self._keys[member] for member in members]
            batch = self.producer.create_batch()
            texts = [
                list(map(template.__mod__, row))
                for template, row in zip(templates, values[:, members].tolist(), strict=True)
            ]
            if (size := workload.ticks_a_message) > 1:
                groups = (zip(*texts[at : at + size], strict=True) for at in range(0, len(texts), size))
                texts = [[b"[%s]" % b",".join(ticks) for ticks in group] for group in groups]
            for row in texts:
                for key, text in zip(keys, row, strict=True):
                    while not batch.append(timestamp=None, key=key, value=text):
                        acks.append(await self.producer.send_batch(batch, self._topic, partition=partition))
                        batch = self.producer.create_batch()
            acks.append(await self.producer.send_batch(batch, self._topic, partition=partition))
        await asyncio.gather(*acks)

    def _time(self, second: int) -> bytes:
        time_s = START_S + second
        return b"%d" % (1000 * time_s) if self._workload.epoch_times else b'"%s"' % iso(time_s * SECOND_US).encode()


async def send_backlog(workload: Workload, broker: str, topic: str) -> None:
    """Writes all of a workload's ticks."""
    sender = Sender(workload, broker, topic)
    step = max(1, 200_000 // workload.series) * workload.backlog_stride
    last = workload.first_second + workload.seconds
    async with sender.producer:
        for first in range(workload.first_second, last, step):
            await sender.send(first, min(first + step, last), workload.backlog_stride)
