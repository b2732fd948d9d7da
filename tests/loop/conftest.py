"""Fixtures for the tests that join the commands to a real broker."""

import pytest
from streams.rig import App


@pytest.fixture
def app(broker, tmp_path, monkeypatch):
    """A new app on the shared broker, with the working folder set to its own."""
    monkeypatch.chdir(tmp_path)
    with App(broker.address, tmp_path) as running:
        yield running
