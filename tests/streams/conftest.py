"""Fixtures for the tests that need a mined library or an app on the broker."""

import pytest
import synthetic
from streams.rig import App, tercet
from streams.scenario import Scenario

from tercet.schemas.library import Library
from tercet.streams.registry import publish


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """A small library, mined on a wave."""
    folder = tmp_path_factory.mktemp("library")
    synthetic.wave(3000).write_parquet(folder / "wave.parquet")
    mined = tercet("mine", "wave.parquet", "--layers", synthetic.LAYERS, "--episodes", 256, cwd=folder)
    assert mined.returncode == 0, mined.stderr
    return Library.load(folder / "library.tercet")


@pytest.fixture(scope="session")
def scenario(library):
    return Scenario(library)


@pytest.fixture
def empty_app(broker, tmp_path):
    """An app with its topics, and no library."""
    with App(broker.address, tmp_path) as app:
        yield app


@pytest.fixture
def app(empty_app, library):
    """An app with the library published."""
    publish(empty_app.kafka, library)
    return empty_app
