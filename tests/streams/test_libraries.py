"""Libraries on their way to a worker: whole, damaged, half published and unfit."""

import hashlib
import json
import random
from itertools import count
from pathlib import Path

import pytest
import synthetic

from tercet.models.task_set import TaskSet
from tercet.schemas.control import CHUNK_BYTES, Manifest
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.schemas.tasks import OPTIONAL_TASKS
from tercet.streams.kafka.produce import produce
from tercet.streams.registry import publish


def with_checksum(body):
    """The bytes of a library file with this JSON body."""
    text = json.dumps(body).encode() + b"\n"
    return b"tercet-library 1 %s\n%s" % (hashlib.sha256(text).hexdigest().encode(), text)


def variant(library, **parts):
    """A copy of the library with some fields of its parts replaced."""
    body = json.loads(library.model_dump_json())
    return Library.from_bytes(with_checksum(body | {name: body[name] | fields for name, fields in parts.items()}))


def test_a_worker_swaps_to_good_libraries_and_keeps_the_last_good_one(app, library):
    worker = app.worker()
    minutes = count()

    def wait_for_log(words):
        """Nothing orders a library before the ticks that follow it, as they are in two topics."""
        worker.wait_for(lambda: words in worker.log)

    def library_in_use():
        app.send((b"a", {"time": 60 * next(minutes), "value": 1}) for _ in range(4))
        app.catch_up()
        return app.read("decisions")[-1]["library"]

    def publish_raw(name, chunks, claimed):
        manifest = Manifest(
            version=1,
            id=name,
            chunks=2,
            sha256=hashlib.sha256(claimed).hexdigest(),
            serves="*",
            published=synthetic.START,
        )
        records = [*zip(manifest.chunk_keys, chunks, strict=False), (manifest.key, manifest.model_dump_json().encode())]
        produce(app.kafka, app.topics.libraries, [(0, *record) for record in records])

    assert library_in_use() == library.id
    large = variant(library, columns={"name": "x" * 12 * CHUNK_BYTES})
    publish(app.kafka, large)
    wait_for_log(f"deciding with library {large.id}")
    assert library_in_use() == large.id

    data = library.to_bytes()
    publish_raw("half", [data[:99]], data)
    publish_raw("cut-short", [data[:99], data[99:-99]], data[:-99])
    produce(app.kafka, app.topics.libraries, [(0, b"manifest/newer", b'{"version":2}'), (0, b"stray", b"")])
    publish(app.kafka, variant(library, layout={"timezone": "Asia/Tokyo"}))
    wait_for_log("Asia/Tokyo")
    assert library_in_use() == large.id
    for reason in (
        "missing or damaged",
        "checksum",
        "manifest is unreadable",
        "--timezone Asia/Tokyo, but the state has UTC",
    ):
        assert worker.log.count(reason) == 1, worker.log
    assert worker.metric("tercet_library_refused") == 1

    worker.stop()
    worker = app.worker("--layers", "6d,1d,2h")
    assert library_in_use() == large.id
    assert "the state has 4m,2m,1m" in worker.log
    publish(app.kafka, library)  # a rollback
    wait_for_log(f"deciding with library {library.id}")
    assert library_in_use() == library.id
    assert worker.metric("tercet_library_refused") == 0
    assert "Traceback" not in app.logs()


def slots(node):
    """Yields every container within a JSON value, once with each of its keys or indices."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def mutate(body, rng):
    """Replaces one random part of a JSON value, in place."""
    node, key = rng.choice(list(slots(body)))
    old = node[key]
    shorter = old[: len(old) // 8 * 4] if isinstance(old, str | list) else 0
    node[key] = rng.choice([None, -1, 0, 1, 10**9, 1e308, "", "x", [], {}, [old], shorter])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 8))])
def test_a_mutated_library_with_a_valid_checksum_is_refused_or_works(library, seed):
    rng = random.Random(seed)
    text = library.model_dump_json()
    refused = 0
    for _ in range(300):
        body = json.loads(text)
        mutate(body, rng)
        try:
            mutant = Library.from_bytes(with_checksum(body))
            TaskSet.of(mutant.layout, mutant).warm_up()
        except TercetError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 4))])
@pytest.mark.parametrize("task", OPTIONAL_TASKS)
def test_a_mutated_task_model_is_refused_or_works(task, seed):
    stored = Library.load(Path(__file__).parents[1] / "formats/version-2/library.tercet")
    rng = random.Random(seed)
    body = json.loads(stored.model_dump_json())
    refused = 0
    text = json.dumps(body["companions"][task])
    for _ in range(100):
        body["companions"] = {task: json.loads(text)}
        mutate(body["companions"][task], rng)
        try:
            mutant = Library.from_bytes(with_checksum(body))
            TaskSet.of(mutant.layout, mutant, [task]).warm_up()
        except TercetError:
            refused += 1
    assert 0 < refused < 100
