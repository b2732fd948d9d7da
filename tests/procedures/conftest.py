"""Fixtures for the tests of docs/procedures.md."""

import pytest
from streams.rig import App


@pytest.fixture
def app(broker, tmp_path, monkeypatch):
    """A new app on the shared broker, with the working folder set to its own."""
    monkeypatch.chdir(tmp_path)
    with App(broker.address, tmp_path, partitions=2) as running:
        yield running
