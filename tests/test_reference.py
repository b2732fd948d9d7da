"""docs/reference is current, well formed, and true to what the product writes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import mined
import pytest
import synthetic
import yaml

from tercet.schemas.tasks import TASKS
from tercet.schemas.topics import CHANGES, POSITIONS, topics_of

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/reference"
ASYNCAPI_SCHEMA = ROOT / "build/asyncapi/node_modules/@asyncapi/specs/schemas/3.0.0-without-$id.json"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def validator(name):
    schema = json.loads((REFERENCE / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.fixture
def asyncapi():
    return yaml.safe_load((REFERENCE / "asyncapi.yaml").read_text())


def test_the_reference_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/generate.py", tmp_path], check=True)
    assert contents(REFERENCE) == contents(tmp_path), "run `make docs`"


def test_the_keyword_types_of_the_api_are_current(tmp_path):
    generated = tmp_path / "keyword_types.py"
    subprocess.run([sys.executable, ROOT / "docs/generate_keywords.py", generated], check=True)
    assert (ROOT / "miner/keyword_types.py").read_text() == generated.read_text(), "run `make docs`"


@pytest.mark.skipif(not ASYNCAPI_SCHEMA.exists() and not os.environ.get("CI"), reason="needs `make asyncapi-schema`")
def test_the_asyncapi_document_is_valid(asyncapi):
    jsonschema.validate(asyncapi, json.loads(ASYNCAPI_SCHEMA.read_text()))


def test_the_asyncapi_document_has_every_topic(asyncapi):
    assert {channel["address"] for channel in asyncapi["channels"].values()} == set(
        topics_of("{app}", [*TASKS, CHANGES, POSITIONS]).values()
    )


def test_a_mined_library_and_its_decisions_fit_their_schemas():
    library = mined.wave_library()
    decision = validator("decision")
    validator("library").validate(json.loads(library.to_bytes().partition(b"\n")[2]))
    records = mined.records(mined.later(synthetic.wave(200)), library)
    assert 0 < len(mined.calls(records)) < len(records)
    for record in records:
        decision.validate(record)
    assert not decision.is_valid(records[0] | {"kind": "guess"})


@pytest.mark.parametrize(
    ("message", "is_valid"),
    [
        ({"time": "2014-03-01T10:00:00Z", "value": 5120.5}, True),
        ([{"time": 1393668000, "value": "1", "temp": 3.5}, {"time": 1393668000, "event": "opec"}], True),
        ({"value": 1}, False),
        ({"time": 1393668000, "value": [1]}, False),
    ],
)
def test_the_schema_of_ticks(message, is_valid):
    assert validator("ticks").is_valid(message) == is_valid
