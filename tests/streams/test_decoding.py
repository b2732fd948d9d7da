"""The kernels against the schema, on good ticks, on mutated ones, and on noise."""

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
    """With nothing between them, so that reading past one's end meets the next."""
    ends = len(key) + np.cumsum([len(text) for text in texts])
    spans = [(at, 0, len(key), end - len(text), end) for at, (text, end) in enumerate(zip(texts, ends, strict=True))]
    return Messages(key + b"".join(texts), np.array(spans))


def random_number(dice):
    number = dice.choice([dice.gauss(0, 100), dice.random() * 10 ** dice.randint(-30, 30), dice.randint(-99, 10**20)])
    return dice.choice([number, round(number, 2), str(number)])


def random_tick(dice):
    moment = dice.choice([datetime(2021, 3, 14), datetime(2021, 11, 7), datetime(2000, 2, 29), datetime(1900, 3, 1)])  # noqa: DTZ001
    moment += timedelta(seconds=dice.uniform(-1, 1) * dice.choice([2e4, 8e8]))
    epoch = moment.replace(tzinfo=UTC).timestamp()
    spelled = moment.isoformat(dice.choice("T "), dice.choice(["seconds", "milliseconds", "microseconds"]))
    times = [spelled, spelled + "Z", spelled + "-05:45", int(epoch), str(int(epoch)), epoch]
    if epoch > 2.1e8:  # the milliseconds of 1976 may spell a date
        times += [int(epoch * 1e3), epoch * 1e3, int(epoch * 1e6), int(epoch * 1e9)]
    optional = {"temp": random_number(dice), "rain": None, "series": "été", "note": "a,b]", "ok": False, "n": 1.5}
    fields = [("time", dice.choice(times)), ("value", random_number(dice))]
    fields += dice.sample(sorted(optional.items()), dice.randint(0, 4))
    dice.shuffle(fields)
    return json.dumps(dict(fields), ensure_ascii=False, indent=dice.choice([None, 1])).encode()


def mutated(dice, text):
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(text) + 1)
        junk = [*(bytes([byte]) for byte in b'0123456789"\\,:{}[]-+.eEZT \0\xff'), b"", b"null", b"NaN", b"e999"]
        junk += [b',"time":1', b',"value":null', b',"heartbeat":true', b',"event":"x"', b'"series":7,', b"\\u0041"]
        text = text[:at] + dice.choice(junk) + text[at + dice.choice([0, 1, 1, 5, 999]) :]
    return text


def assert_as_the_schema_reads(texts):
    decoder = TickDecoder(FEED)
    decoded = decoder.decode(messages_of(texts))
    for index, (key, text) in enumerate(decoded.pieces.items()):
        name = decoded.names[decoded.series[index]]
        try:
            tick, time_us = decoder.judge(text)
        except InvalidTick:
            assert index in decoded.refused or name.decode(errors="replace").encode() != name, text  # routing's job
            continue
        assert index not in decoded.refused, text
        assert name == (key if tick.series is None else str(tick.series).encode()), text
        assert decoded.time_us[index] == time_us, text
        assert [None if value != value else value for value in decoded.values[index].tolist()] == tick.values, text
        assert (index in decoded.events) == (tick.event is not None), text
    assert decoded.hashes.tolist() == [murmur2(name) & 0x7FFFFFFF for name in decoded.names]
    return decoded


def test_usual_ticks_never_reach_the_schema_and_are_read_exactly(monkeypatch):
    dice = random.Random(0)
    texts = [random_tick(dice) for _ in range(20_000)]
    assert not assert_as_the_schema_reads(texts).refused
    monkeypatch.setattr(TickDecoder, "judge", lambda _, text: pytest.fail(f"{text} took the slow path"))
    TickDecoder(FEED).decode(messages_of(texts))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 20))])
def test_mutated_ticks_are_read_or_refused_as_the_schema_does(seed):
    dice = random.Random(seed)
    texts = [mutated(dice, random_tick(dice)) for _ in range(50_000)]
    texts += [mutated(dice, b"[%s,%s]" % (random_tick(dice), random_tick(dice))) for _ in range(5000)]
    texts += [dice.randbytes(dice.randrange(30)) for _ in range(5000)]
    decoded = assert_as_the_schema_reads(texts)
    assert 0.03 < 1 - len(decoded.refused) / len(decoded.series) < 0.9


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
def test_a_bad_tick_has_its_reason_and_spoils_no_other(text, reason):
    decoded = TickDecoder(FEED).decode(messages_of([GOOD, text, GOOD]))
    assert len(decoded.series) == 3
    assert {index: found for index, (found, _) in decoded.refused.items()} == {1: reason}


def test_each_element_of_an_array_stands_alone():
    longest = b"[%s]" % b",".join([GOOD] * MAX_ARRAY_TICKS)
    decoded = TickDecoder(FEED).decode(
        messages_of([b' [%s , {"time":NaN,"x":"]\\","},%s]' % (GOOD, GOOD), b"[]", longest] * 2)
    )
    assert len(decoded.series) == 2 * (3 + MAX_ARRAY_TICKS)
    assert list(decoded.refused) == [1, 4 + MAX_ARRAY_TICKS]


def test_bundles_keep_each_groups_ticks_in_order():
    dice = random.Random(1)
    texts = [random_tick(dice) for _ in range(5000)] + [GOOD.ljust(MAX_MESSAGE_BYTES)]
    groups = np.array([dice.choice([0, 3, 700]) for _ in texts])
    source = messages_of(texts)
    bundles = join_into_arrays(source.array, source.spans, groups)
    assert len(bundles) < 20
    for group in (0, 3, 700):
        decoded = TickDecoder(FEED).decode(messages_of([text for own, text in bundles if own == group]))
        assert not decoded.refused
        assert [text for _, text in decoded.pieces.items()] == [texts[at] for at in np.flatnonzero(groups == group)]
