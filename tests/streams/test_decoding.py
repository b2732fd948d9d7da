"""The compiled scanner reads what the schema reads: on good ticks, on mutated ones, and on random bytes."""

import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from kafka.partitioner import murmur2

from tercet.schemas.settings import Feed
from tercet.schemas.ticks import MAX_ARRAY_TICKS, MAX_MESSAGE_BYTES
from tercet.streams.decode import TickDecoder
from tercet.streams.decode.decoder import InvalidTick, join_into_arrays
from tercet.streams.kafka.batches import Messages

FEED = Feed(channels="temp,rain:sum", timezone="America/New_York")
GOOD = b'{"time":0,"value":1}'


def messages_of(texts, key=b"key"):
    """Returns messages with nothing between them, so that reading past the end of one meets the next."""
    ends = len(key) + np.cumsum([len(text) for text in texts])
    spans = [(at, 0, len(key), end - len(text), end) for at, (text, end) in enumerate(zip(texts, ends, strict=True))]
    return Messages(key + b"".join(texts), np.array(spans))


def random_number(rng):
    number = rng.choice([rng.gauss(0, 100), rng.random() * 10 ** rng.randint(-30, 30), rng.randint(-99, 10**20)])
    return rng.choice([number, round(number, 2), str(number)])


def random_tick(rng):
    instant = rng.choice([datetime(2021, 3, 14), datetime(2021, 11, 7), datetime(2000, 2, 29), datetime(1900, 3, 1)])  # noqa: DTZ001
    instant += timedelta(seconds=rng.uniform(-1, 1) * rng.choice([2e4, 8e8]))
    epoch = instant.replace(tzinfo=UTC).timestamp()
    spelled = instant.isoformat(rng.choice("T "), rng.choice(["seconds", "milliseconds", "microseconds"]))
    times = [spelled, spelled + "Z", spelled + "-05:45", int(epoch), str(int(epoch)), epoch]
    if epoch > 2.1e8:  # the milliseconds of 1976 may spell a date
        times += [int(epoch * 1e3), epoch * 1e3, int(epoch * 1e6), int(epoch * 1e9)]
    optional = {"temp": random_number(rng), "rain": None, "series": "été", "note": "a,b]", "ok": False, "n": 1.5}
    fields = [("time", rng.choice(times)), ("value", random_number(rng))]
    fields += rng.sample(sorted(optional.items()), rng.randint(0, 4))
    rng.shuffle(fields)
    return json.dumps(dict(fields), ensure_ascii=False, indent=rng.choice([None, 1])).encode()


def mutated(rng, text):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        junk = [*(bytes([byte]) for byte in b'0123456789"\\,:{}[]-+.eEZT \0\xff'), b"", b"null", b"NaN", b"e999"]
        junk += [b',"time":1', b',"value":null', b',"heartbeat":true', b',"event":"x"', b'"series":7,', b"\\u0041"]
        text = text[:at] + rng.choice(junk) + text[at + rng.choice([0, 1, 1, 5, 999]) :]
    return text


def assert_as_the_schema_reads(texts):
    """Decodes these messages, checks each tick against the schema alone, and returns the result."""
    decoder = TickDecoder(FEED)
    decoded = decoder.decode(messages_of(texts))
    for index, (key, text) in enumerate(decoded.raw.items()):
        name = decoded.names[decoded.series[index]]
        try:
            tick, time_us = decoder.validate(text)
        except InvalidTick:
            has_bad_name = name.decode(errors="replace").encode() != name  # the worker rejects those when it routes
            assert index in decoded.rejected or has_bad_name, text
            continue
        assert index not in decoded.rejected, text
        assert name == (key if tick.series is None else str(tick.series).encode()), text
        assert decoded.time_us[index] == time_us, text
        assert [None if value != value else value for value in decoded.values[index].tolist()] == tick.values, text
        assert (index in decoded.events) == (tick.event is not None), text
    assert decoded.hashes.tolist() == [murmur2(name) & 0x7FFFFFFF for name in decoded.names]
    return decoded


def test_usual_ticks_never_reach_the_schema_and_are_read_exactly(monkeypatch):
    rng = random.Random(0)
    texts = [random_tick(rng) for _ in range(20_000)]
    assert not assert_as_the_schema_reads(texts).rejected
    monkeypatch.setattr(TickDecoder, "validate", lambda _, text: pytest.fail(f"{text} took the slow path"))
    TickDecoder(FEED).decode(messages_of(texts))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 20))])
def test_mutated_ticks_are_read_or_rejected_as_the_schema_does(seed):
    rng = random.Random(seed)
    texts = [mutated(rng, random_tick(rng)) for _ in range(50_000)]
    texts += [mutated(rng, b"[%s,%s]" % (random_tick(rng), random_tick(rng))) for _ in range(5000)]
    texts += [rng.randbytes(rng.randrange(30)) for _ in range(5000)]
    decoded = assert_as_the_schema_reads(texts)
    assert 0.03 < 1 - len(decoded.rejected) / len(decoded.series) < 0.9


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"", "malformed"),
        (b"7", "malformed"),
        (b"[" + GOOD, "malformed"),
        (b'{"a":' * 50_000, "malformed"),
        (b"[" * 200_000 + b"]" * 200_000, "malformed"),
        (b'{"value":1}', "bad_time"),
        (b'{"time":true,"value":1}', "bad_time"),
        (b'{"time":"2021-02-29T00:00:00Z","value":1}', "bad_time"),
        (b'{"time":%s,"value":1}' % (b"9" * 4000), "bad_time"),
        (b'{"time":"0001-01-01T00:00:00+23:00","value":1}', "bad_time"),
        (b'{"time":0,"value":1,"series":%s}' % (b"9" * 5000), "malformed"),
        (b'{"time":0,"value":1,"series":"\\ud800"}', "malformed"),
        (b'{"time":0,"value":%s}' % (b"9" * 4000), "bad_value"),
        (b'{"time":0}', "bad_value"),
        (b'{"time":0,"value":NaN}', "bad_value"),
        (b'{"time":0,"value":1e999}', "bad_value"),
        (b'{"time":0,"temp":{}}', "bad_value"),
        (b'{"time":0,"value":1,"series":[]}', "bad_name"),
        (b'{"time":0,"event":"%s"}' % (b"x" * 257), "bad_name"),
        (GOOD + b" " * MAX_MESSAGE_BYTES, "too_large"),
        (b"[%s]" % b",".join([GOOD] * (MAX_ARRAY_TICKS + 1)), "too_large"),
    ],
    ids=lambda case: str(case[:40]),
)
def test_a_bad_tick_has_its_reason_and_affects_no_other(text, reason):
    decoded = TickDecoder(FEED).decode(messages_of([GOOD, text, GOOD]))
    assert len(decoded.series) == 3
    assert {index: found for index, (found, _) in decoded.rejected.items()} == {1: reason}


def test_each_element_of_an_array_is_decoded_on_its_own():
    longest = b"[%s]" % b",".join([GOOD] * MAX_ARRAY_TICKS)
    decoded = TickDecoder(FEED).decode(
        messages_of([b' [%s , {"time":NaN,"x":"]\\","},%s]' % (GOOD, GOOD), b"[]", longest] * 2)
    )
    assert len(decoded.series) == 2 * (3 + MAX_ARRAY_TICKS)
    assert list(decoded.rejected) == [1, 4 + MAX_ARRAY_TICKS]


def test_joined_arrays_keep_each_groups_ticks_in_order():
    rng = random.Random(1)
    texts = [random_tick(rng) for _ in range(5000)] + [GOOD.ljust(MAX_MESSAGE_BYTES)]
    groups = np.array([rng.choice([0, 3, 700]) for _ in texts])
    source = messages_of(texts)
    arrays = join_into_arrays(source.array, source.spans, groups)
    assert len(arrays) < 20
    for group in (0, 3, 700):
        decoded = TickDecoder(FEED).decode(messages_of([text for its_group, text in arrays if its_group == group]))
        assert not decoded.rejected
        assert [text for _, text in decoded.raw.items()] == [texts[at] for at in np.flatnonzero(groups == group)]
