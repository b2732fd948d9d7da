"""Fixtures for all tests, and the mark of those that are slow."""

import tomllib
from pathlib import Path

import pytest

SLOW = tomllib.loads(Path(__file__).with_name("slow.toml").read_text())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        listed = SLOW.get(item.nodeid.removeprefix("tests/").partition("::")[0], ())
        if item.name in listed or item.originalname in listed:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A real Apache Kafka on a free loopback port. Give each test its own app name."""
    from tercet.streams.broker import LocalBroker

    with LocalBroker(tmp_path_factory.mktemp("broker"), settings={"log.cleaner.backoff.ms": 500}) as running:
        yield running
        running.stop(grace_s=0)
