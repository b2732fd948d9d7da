"""How commands read the app's topics."""

from contextlib import closing

import pytest
import synthetic
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.fetch import FetchRequest
from kafka import KafkaProducer, TopicPartition
from mined import run

from tercet.cli.services.history import read_topic_history
from tercet.readers import read_bars
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Columns, Layout
from tercet.streams.bars_topic import BarsTopicReader, encode_bars
from tercet.streams.kafka import consume as reading
from tercet.streams.kafka.consume import TopicReader
from tercet.streams.kafka.produce import produce
from tercet.streams.tail import follow, read_messages


def write(app, *values, partition=0):
    produce(app.kafka, app.topics.bars, [(partition, b"a", value) for value in values])


def delete_before(app, offset):
    app.admin.delete_records({TopicPartition(app.topics.bars, 0): offset})


def test_the_bars_reader_fetches_only_new_records_and_drops_deleted_ones(app):
    layout = Layout(layers=synthetic.LAYERS)
    bars = read_bars([synthetic.wave(30)], Columns(), layout).bars.without_marks()
    bars.series[:15] = 1  # the later name is met first, so the history numbers the series anew
    records = encode_bars(bars, ["a", "b"], layout)
    reader = BarsTopicReader(app.kafka, layout)

    def assert_holds(rows):
        history = read_topic_history(reader)
        assert history.bars.values.tolist() == bars.values[rows].tolist()
        assert [list(history.series)[row] for row in history.bars.series] == ["ab"[row] for row in bars.series[rows]]

    write(app, *records[10:20])
    assert_holds(slice(10, 20))
    write(app, *records[:10])
    assert_holds(slice(20))
    assert_holds(slice(20))
    assert reader.records_read == 20
    delete_before(app, 10)
    assert_holds(slice(10))
    app.recreate(app.topics.bars)
    write(app, *records[5:])
    assert_holds(slice(5, None))


def test_keys_values_and_headers_are_those_that_another_client_wrote(app):
    written = [
        (None, b"x", [("reason", b"x" * 300), ("é", b"")]),
        (b"", b"", []),
        (b"\x01", b"\xff", [("detail", b"")]),
        (b"\x01", None, []),
    ]
    with closing(KafkaProducer(bootstrap_servers=app.kafka.broker, compression_type="gzip")) as producer:
        for key, value, headers in written:
            producer.send(app.topics.rejects, value, key, headers, partition=1)
    assert [tuple(each) for each in read_messages(app.kafka, "rejects", lambda: True)] == [
        (1, *each) for each in written
    ]
    assert app.read("rejects")[2] == {"detail": "", "key": "\x01", "tick": "\\xff"}


@pytest.mark.parametrize("record", ['{\n "a": "é\\n"\n}', '{"a":"é\\n"}'])
def test_tail_prints_one_line_a_record_up_to_one_that_is_not_json(app, capsys, record):
    write(app, record.encode(), None, b"{")
    status, out, err = run(capsys, "tail", "bars", "--exit", *app.flags)
    assert (status, out) == (1, '{"a":"é\\n"}\n')
    assert "offset 2 of" in err


def test_following_skips_the_old_on_request_and_goes_on_past_lost_records(app, caplog):
    def write_and_lose_one():
        write(app, b"1", b"2")
        delete_before(app, 2)
        return True

    write(app, b"0")
    assert list(follow(app.kafka, "bars", write_and_lose_one, from_start=False)) == [2]
    assert "has lost records" in caplog.text


@pytest.mark.parametrize("ending", ["commit_transaction", "abort_transaction"])
def test_an_open_transaction_is_logged_and_waited_for(app, monkeypatch, ending):
    with closing(KafkaProducer(bootstrap_servers=app.kafka.broker, transactional_id=app.kafka.app)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(app.topics.bars, b"1", partition=0).get(200)
        write(app, b"2")
        warnings = []
        monkeypatch.setattr(reading, "_WARN_AFTER_S", 0)
        monkeypatch.setattr(reading.log, "warning", lambda text: warnings.append(text) or getattr(producer, ending)())
        assert app.read("bars") == ([1, 2] if ending == "commit_transaction" else [2])
    assert "transaction open" in warnings[0]


def test_a_bounded_read_gives_up_on_a_broker_that_does_not_answer(app, monkeypatch):
    send = AIOKafkaClient.send

    async def lose_fetches(client, node, request, **options):
        if isinstance(request, FetchRequest):
            raise KafkaConnectionError
        return await send(client, node, request, **options)

    write(app, b"1")
    monkeypatch.setattr(AIOKafkaClient, "send", lose_fetches)
    monkeypatch.setattr(reading, "BROKER_TIMEOUT_S", 0)
    with pytest.raises(TercetError, match="does not answer"):
        list(TopicReader(app.kafka, "bars").items())


def test_looking_at_a_mistyped_app_creates_no_topic(app, capsys):
    mistyped = f"{app.kafka.app}x"
    for command in ("status", "library list", "library get x", "library release", "bars", "explain x"):
        run(capsys, *command.split(), "--broker", app.kafka.broker, "--app", mistyped)
    assert not [name for name in app.admin.list_topics() if name.startswith(mistyped)]
