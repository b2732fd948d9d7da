import pytest
from streams.rig import App


@pytest.fixture
def app(broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with App(broker.address, tmp_path) as made:
        yield made
