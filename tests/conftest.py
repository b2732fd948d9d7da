"""Fixtures for all tests."""

import pytest


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A real Apache Kafka on a free loopback port. Give each test its own app name."""
    from tercet.streams.broker import LocalBroker

    with LocalBroker(tmp_path_factory.mktemp("broker"), settings={"log.cleaner.backoff.ms": 200}) as running:
        yield running
        running.stop(grace_s=0)
