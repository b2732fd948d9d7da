"""A library survives a round trip, and a damaged one is refused."""

import hashlib
import json
import random

import pytest
from mined import wave_library

from tercet.models.task_set import TaskSet
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library


def with_header(document, version=1):
    body = json.dumps(document).encode() + b"\n"
    return f"tercet-library {version} {hashlib.sha256(body).hexdigest()}\n".encode() + body


@pytest.mark.parametrize("options", [{}, {"rule": "unanimous"}])
def test_a_library_is_the_same_after_a_round_trip(options):
    library = wave_library(**options)
    again = Library.from_bytes(library.to_bytes())
    assert again.id == library.id
    assert again.model_dump_json() == library.model_dump_json()
    assert (again.model.episodes.windows[1] == library.model.episodes.windows[1]).all()


def test_windows_line_ends_do_not_damage_it():
    assert Library.from_bytes(wave_library().to_bytes().replace(b"\n", b"\r\n")).id == wave_library().id


def test_any_changed_or_missing_byte_is_noticed():
    data = wave_library().to_bytes()
    rng = random.Random(0)
    for offset in [*range(1, 82, 3), *rng.sample(range(len(data) - 1), 30)]:
        for broken in (data[:offset], data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]):
            with pytest.raises(TercetError, match=r"damaged|format"):
                Library.from_bytes(broken)


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(TercetError, match=r"format 4.*upgrade"):
        Library.from_bytes(with_header({}, version=4))


def json_slots(node):
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 3)):
        if key != "validation":
            yield node, key
            if isinstance(node[key], dict | list):
                yield from json_slots(node[key])


@pytest.mark.parametrize("options", [{}, {"rule": "unanimous"}])
def test_a_wrong_library_with_a_right_checksum_is_refused_or_harmless(options):
    """Kernels check no bounds, so nothing ill-shaped may reach them."""
    document = json.loads(wave_library(**options).model_dump_json())
    rng = random.Random(1)
    refused = 0
    for node, key in list(json_slots(document)):
        original = node[key]
        wrong = [None, "x", [], -1, 10**6]
        if isinstance(original, list):
            wrong += [original[1:], original * 2, original[::-1]] * 2
        node[key] = rng.choice(wrong)
        try:
            library = Library.from_bytes(with_header(document))
            TaskSet.of(library.layout, library).warm_up()
        except TercetError:
            refused += 1
        node[key] = original
    assert refused > 100
