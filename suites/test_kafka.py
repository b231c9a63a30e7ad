"""Sources, sinks and replays against a real Apache Kafka broker."""

import json
import signal
import subprocess
import time
from collections import Counter

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from kafka_server import Kafka, tool
from servers import reprise_server
from waiting import eventually

MAPPING = ["--entity-type", "orders", "--entity-id", "order", "--time", "at"]


class Topic:
    def __init__(self, broker, name, partitions=1):
        self.name, self.url = name, f"kafka://{broker.address}/{name}"
        self.settings = {"bootstrap.servers": broker.address, "log_level": 0}
        self.admin = AdminClient(self.settings)
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()

    def send(self, *values, **options):
        producer = Producer(self.settings)
        for value in values:
            value = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(self.name, value, **options)
        assert producer.flush(60) == 0

    def messages(self):
        consumer = Consumer({**self.settings, "group.id": "test", "enable.partition.eof": True})
        left = set(consumer.list_topics(self.name).topics[self.name].partitions)
        consumer.assign([TopicPartition(self.name, partition, 0) for partition in left])
        messages = []
        while left:
            message = consumer.poll(60)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                left.discard(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return messages


@pytest.fixture(scope="module")
def broker(tmp_path_factory, certificates):
    folder = tmp_path_factory.mktemp("kafka")
    parts = [(certificates / name).read_text() for name in ["server.key", "server.pem"]]
    (folder / "keystore.pem").write_text("".join(parts))
    broker = Kafka(folder, folder / "keystore.pem")
    with broker.running():
        yield broker


@pytest.fixture
def topic(broker, request):
    return Topic(broker, request.node.name)


def order(number, **more):
    return {"order": f"O{number}", "at": "2024-03-15 10:00", **more}


def ingest(store, source, *flags, status=0):
    [totals] = store.run("ingest", source, "--no-follow", *flags, status=status)
    return totals["appended"], totals["duplicates"], totals["dead_letters"]


def entities(store):
    return [name for (name,) in store.rows("SELECT entity_id FROM orders ORDER BY 1")]


def test_a_million_messages_arrive_once_and_leave_unchanged(store, tmp_path):
    broker, total = Kafka(tmp_path), 1_000_000

    def value(number):
        return f'{{"order": "O{number % 9973}",  "at":{1710460800 + number},"n":{number}}}'

    def send(numbers):
        producer = Producer({**source.settings, "queue.buffering.max.messages": total})
        for number in numbers:
            producer.produce(source.name, value(number), f"O{number % 9973}")
        assert producer.flush(120) == 0

    def stored():
        return store.rows("SELECT count(*) FROM events")[0][0]

    with broker.running():
        source, target = Topic(broker, "orders", 4), Topic(broker, "again", 3)
        assert ingest(store, source.url, *MAPPING) == (0, 0, 0)
        # A reader is killed as soon as it has stored some of a new portion.
        for first in range(0, 600_000, 200_000):
            send(range(first, first + 200_000))
            before = stored()
            with store.running("ingest", "orders"):
                eventually(stored, lambda now, before=before: now > before)
        send(range(600_000, 800_000))
        before = stored()
        survivor = subprocess.Popen(store.command("ingest", "orders"))
        eventually(stored, lambda now: now > before)
    with survivor, broker.running():
        try:
            send(range(800_000, total))
            eventually(stored, lambda now: now >= total, seconds=600)
        finally:
            survivor.send_signal(signal.SIGINT)
        assert survivor.wait() == 0
        # Without ids of their own, messages that were read twice would show as attempts.
        assert store.rows("SELECT count(*) FROM system.attempts") == [(0,)]
        counts = "SELECT count(*), count(DISTINCT n), min(n), max(n) FROM history.orders"
        assert store.rows(counts) == [(total, total, 0, total - 1)]
        assert store.rows("SELECT sum(next_offset) FROM system.offsets") == [(total,)]
        store.run("check")

        store.run("replay", "--to", target.url, "--body", "payload")
        flags = f"--topic again --from-beginning --max-messages {total} --timeout-ms 60000"
        flags += f" --bootstrap-server {broker.address} --formatter-property print.key=true"
        lines = subprocess.check_output(tool("consumer.ConsoleConsumer", *flags.split()), text=True)
    by_key = sorted(lines.splitlines(), key=lambda line: int(line[1:].split("\t")[0]))
    numbers = sorted(range(total), key=lambda number: number % 9973)
    assert by_key == [f"O{number % 9973}\t{value(number)}" for number in numbers]


def test_what_came_with_a_message_is_kept_and_sent_again(store, broker, topic):
    value = b"\0\0\0\0\x07" + b'{"total": 1.50}\n'
    headers = [("raw", b"\xff\0"), ("tenant", b"first"), ("tenant", "Zoë".encode())]
    topic.send(value, key="O1", headers=headers, timestamp=1710496800123)
    flags = ["--entity-type", "orders", "--entity-id", "_key", "--time", "_time"]
    assert ingest(store, topic.url, *flags, "--source", "_headers.tenant") == (1, 0, 0)
    [(entity, at, source, tags)] = store.rows(
        "SELECT entity_id, business_time, source_system, tags FROM events"
    )
    assert (entity, at, source) == ("O1", "2024-03-15T10:00:00.123Z", "Zoë")
    assert tags == {
        "broker.framing_base64": "AAAAAAc=",
        "broker.header.tenant": "Zoë",
        "broker.header.tenant#1": "first",
        "broker.header_base64.raw": "/wA=",
        "broker.key": "O1",
        "broker.offset": "0",
        "broker.partition": "0",
        "broker.topic": topic.name,
    }
    target = Topic(broker, "sent-again")
    store.run("replay", "--to", target.url, "--body", "payload")
    [message] = target.messages()
    assert (message.key(), message.value()) == (b"O1", value)
    assert [it for it in message.headers() if it[0] in ("raw", "tenant")] == headers

    topic.send(None, key="O1")
    assert (ingest(store, topic.name), entities(store)) == ((1, 0, 0), [])


@pytest.mark.parametrize("body", ["event", "protobuf"])
def test_whole_events_reach_another_store(store, broker, body, tmp_path):
    rows = "order,at,total\nO1,2024-03-15,1.50\nO1,2024-03-16,2\nO2,2024-03-17,3\n"
    store.run("import", "-", *MAPPING, stdin=rows)
    topic, other = Topic(broker, f"whole-{body}", 2), type(store)(tmp_path / "other")
    for _ in range(2):
        store.run("replay", "--to", topic.url, "--body", body)
    assert ingest(other, topic.url) == (3, 3, 0)
    query = "SELECT event_id, entity_id, business_time, total FROM history.orders ORDER BY 3"
    assert other.rows(query) == store.rows(query)


def test_protobuf_with_and_without_framing(store, topic, tmp_path):
    schema = 'syntax = "proto3"; message Sale { string order = 1; int64 total = 2; }'
    (tmp_path / "sale.proto").write_text(schema)
    store.run("schema", "add", tmp_path / "sale.proto")
    sale = b"\n\x02O1\x10\x05"
    topic.send(sale, b"\0\0\0\0\x01\0" + sale, b"\0\0\0\0\x01\x04\x02\0" + sale, b"\n\x7f")
    flags = [*MAPPING[:-1], "_time", "--message", "Sale"]
    assert ingest(store, topic.url, *flags, status=3) == (3, 0, 1)
    assert store.rows("SELECT entity_id, event_count, total FROM orders") == [("O1", 3, 5)]


def test_captured_changes_and_cloud_events_need_no_mapping(store, topic):
    def change(op, sku, millis):
        source = {"table": "stock", "ts_ms": 1710496800000 + millis}
        return {"op": op, "before": {"sku": sku}, "after": {"sku": sku}, "source": source}

    key = '{"sku":0}'
    topic.send(change("c", 1, 0), change("c", 2, 1), change("d", 1, 2), None, key=key)
    attributes = {"specversion": "1.0", "id": "1", "source": "shop", "type": "Paid"}
    attributes |= {"subject": "O1", "time": "2024-03-15T10:00:00Z"}
    topic.send({"total": 5}, headers={f"ce_{name}": text for name, text in attributes.items()})
    assert ingest(store, topic.url) == (4, 0, 0)
    assert store.rows("SELECT entity_id FROM stock") == [("2",)]
    assert store.rows("SELECT entity_id, total FROM cloudevents") == [("O1", 5)]


def test_each_binary_cloud_event_is_one_event(store, topic):
    attributes = {"specversion": "1.0", "source": "shop", "type": "Seen", "subject": "O1"}
    attributes |= {"time": "2024-03-15t10:00:00z"}
    bodies = [None, "hello", b"\xff\0", '"hi"', '[{"a":1},{"a":2}]', "[]"]
    for number, body in enumerate(bodies):
        headers = {f"ce_{name}": text for name, text in (attributes | {"id": str(number)}).items()}
        topic.send(body, headers=headers)
    assert ingest(store, topic.url) == (len(bodies), 0, 0)
    assert store.rows("SELECT event_count FROM cloudevents") == [(len(bodies),)]


def test_routed_tables_stay_apart_and_a_truncate_empties_one(store, topic):
    def send(op, schema, millis, row):
        source = {"schema": schema, "table": "orders", "ts_ms": 1710496800000 + millis}
        key = row and json.dumps({"id": 1, "__dbz__physicalTableIdentifier": f"x.{schema}.orders"})
        topic.send({"op": op, "before": None, "after": row, "source": source}, key=key)

    send("c", "eu", 0, {"id": 1, "total": 5})
    send("c", "us", 1, {"id": 1, "total": 7})
    ingest(store, topic.url)
    assert store.rows("SELECT entity_id, total FROM orders") == [("1", 5)]
    send("t", "eu", 2, None)
    ingest(store, topic.name)
    assert store.rows("SELECT entity_id, total FROM orders") == []
    assert store.rows("SELECT entity_id, total FROM us_orders") == [("1", 7)]


BY_KEY = ["--entity-type", "orders", "--entity-id", "_key"]


def test_framed_keys_and_keys_that_are_numbers(store, topic):
    for key in ["a", b'\0\0\0\0\x07"b"', (7).to_bytes(8, "big")]:
        topic.send({"n": 1}, key=key)
    assert ingest(store, topic.url, *BY_KEY, "--time", "_time", status=3) == (2, 0, 1)
    [(error,)] = store.rows("SELECT error FROM system.dead_letters")
    assert "--key-format" in error
    ingest(store, topic.name, "--key-format", "int64")
    store.run("sql", f"CALL retry_dead_letters('{topic.name}')")
    assert entities(store) == ["7", "a", "b"]


def test_a_tombstone_deletes_only_what_came_before_it(store, topic):
    # The messages' own times are earlier than the broker's, which a tombstone takes.
    topic.send({"at": "2024-03-15 10:00:00"}, None, {"at": "2024-03-15 10:00:05"}, key="a")
    topic.send({"at": "2024-03-15 10:00:00"}, None, key="b")
    ingest(store, topic.url, *BY_KEY, "--time", "at")
    assert entities(store) == ["a"]


def test_a_topic_that_was_made_anew_is_noticed(store, broker, topic):
    topic.send(order(1), order(2))
    ingest(store, topic.url, *MAPPING)
    topic.admin.delete_topics([topic.name])[topic.name].result()
    eventually(lambda: topic.name in topic.admin.list_topics().topics, False)
    Topic(broker, topic.name).send(order(3), order(4), order(5))
    assert "--reset-offsets" in store.fail("ingest", topic.name, "--no-follow")
    ingest(store, topic.name, "--start", "earliest", "--reset-offsets")
    assert entities(store) == ["O1", "O2", "O3", "O4", "O5"]


def test_an_erasure_keeps_the_dead_letters_of_other_entities(store, topic):
    late = {"at": "some day"}
    topic.send(
        {"order": 7, "at": "2024-03-15"},
        {"order": 7, **late},
        {"order": 8, "quantity": 7, **late},
        "order 7 {",
        "order 9 {",
    )
    assert ingest(store, topic.url, *MAPPING, status=3) == (1, 0, 4)
    preview = subprocess.run(
        store.command("erase", "--entity", "orders/7"), capture_output=True, text=True, check=False
    )
    assert "offset 3" in preview.stdout + preview.stderr
    store.run("erase", "--entity", "orders/7", "--yes")
    assert store.rows("SELECT message_offset FROM system.dead_letters ORDER BY 1") == [(2,), (4,)]


@pytest.mark.parametrize("others", [0, 20_000])
def test_dead_letters_are_kept_and_retried(store, broker, others):
    topic = Topic(broker, f"dead-{others}")
    topic.send(
        order(1, id=1, total=1),
        order(1, id=1, total=1),
        order(1, id=1, total=2),
        order(2, id=2, at="01/02/2024"),
        b"\xff{",
        # Each fits, and together they have more fields than a type may.
        order(3, id=3, **{f"a{n}": 1 for n in range(1500)}),
        order(4, id=4, **{f"b{n}": 1 for n in range(1500)}),
        *(order(5, id=5 + number) for number in range(others)),
    )
    assert ingest(store, topic.url, *MAPPING, "--id", "id", status=3) == (2 + others, 1, 4)
    letters = store.rows("SELECT message_offset, error FROM system.dead_letters ORDER BY 1")
    assert [offset for offset, _ in letters] == [2, 3, 4, 6]
    causes = ["other content", "01/02/2024", "JSON", "one more than"]
    assert all(cause in error for (_, error), cause in zip(letters, causes, strict=True))

    store.run("maintain")
    ingest(store, topic.name, "--date-order", "dmy", "--on-conflict", "correct")
    [retried] = store.run("sql", f"CALL retry_dead_letters('{topic.name}')")
    assert (retried["appended"], retried["still_dead"]) == (2, 2)
    assert store.rows("SELECT total FROM orders WHERE entity_id = 'O1'") == [(2,)]
    bytes_kept = "SELECT value_base64 FROM system.dead_letters WHERE message_offset = 4"
    assert store.rows(bytes_kept) == [("/3s=",)]
    store.run("sql", f"CALL discard_dead_letters('{topic.name}')")
    assert store.rows("SELECT dead_letters FROM system.connectors") == [(0,)]
    store.run("check")


def test_a_source_stops_before_dead_letters_pile_up(store, topic):
    topic.send(order(1), *["{"] * 10_005, order(2))
    assert "discard_dead_letters" in store.fail("ingest", topic.url, "--no-follow", *MAPPING)
    assert store.rows("SELECT next_offset FROM system.offsets") == [(10_001,)]
    store.run("sql", f"CALL discard_dead_letters('{topic.name}')")
    assert ingest(store, topic.name, status=3) == (1, 0, 5)


def test_wrong_flags_store_nothing(store, broker, topic):
    topic.send(order(1))
    assert "Did you mean 'order'" in store.fail("ingest", topic.url, *MAPPING, "--id", "ordr")
    assert "O1" in store.fail("ingest", topic.url, "--name", "unmapped")
    assert "no topic" in store.fail("ingest", f"kafka://{broker.address}/missing")
    assert ingest(store, topic.url, *MAPPING) == (1, 0, 0)
    other = Topic(broker, "another")
    assert "--reset-offsets" in store.fail("ingest", other.url, "--name", topic.name)


def test_a_start_at_an_offset_a_time_or_the_end(store, topic):
    for number in range(4):
        topic.send(order(number), timestamp=1710496800000 + 60_000 * number)
    assert ingest(store, topic.url, *MAPPING, "--start", "latest") == (0, 0, 0)
    topic.send(order(4))
    assert ingest(store, topic.name) == (1, 0, 0)
    assert "--reset-offsets" in store.fail("ingest", topic.name, "--start", "3")
    assert ingest(store, topic.name, "--start", "3", "--reset-offsets") == (1, 1, 0)
    ingest(store, topic.name, "--start", "2024-03-15 10:00:30", "--reset-offsets")
    assert entities(store) == ["O1", "O2", "O3", "O4"]


def test_only_committed_transactions_count(store, topic):
    producer = Producer({**topic.settings, "transactional.id": "shop"})
    producer.init_transactions()
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction, None]):
        producer.begin_transaction()
        producer.produce(topic.name, json.dumps(order(number)))
        producer.flush()
        if end:
            end()
    topic.send(order(3))
    ingest(store, topic.url, *MAPPING)
    assert entities(store) == ["O0"]
    producer.commit_transaction()
    eventually(lambda: ingest(store, topic.name) and entities(store), ["O0", "O2", "O3"])

    # Only the ends of transactions go, so nothing is lost.
    assert store.rows("SELECT next_offset FROM system.offsets") == [(7,)]
    [deleted] = topic.admin.delete_records([TopicPartition(topic.name, 0, 7)]).values()
    deleted.result()
    assert ingest(store, topic.name) == (0, 0, 0)


def test_offsets_lost_to_retention_are_an_error(store, topic):
    topic.send(order(0))
    ingest(store, topic.url, *MAPPING)
    topic.send(order(1), order(2), order(3))
    [deleted] = topic.admin.delete_records([TopicPartition(topic.name, 0, 3)]).values()
    deleted.result()
    assert "deleted offsets 1 to 2" in store.fail("ingest", topic.name)
    ingest(store, topic.name, "--start", "earliest", "--reset-offsets")
    assert entities(store) == ["O0", "O3"]


@pytest.mark.parametrize("sasl", ["plain", "scram-sha-512"])
def test_sasl_over_tls(store, broker, certificates, monkeypatch, sasl):
    Topic(broker, sasl).send(order(1))
    url = f"kafka://ada@{broker.secure_address}/{sasl}?tls=true&sasl={sasl}&password_env=SECRET"
    trusting = f"{url}&ca_file={certificates / 'ca.pem'}"
    monkeypatch.setenv("SECRET", "wrong")
    assert "uthentication" in store.fail("ingest", trusting, *MAPPING)
    monkeypatch.setenv("SECRET", "dummy")
    assert "certificate" in store.fail("ingest", url)
    assert ingest(store, trusting) == (1, 0, 0)
    files = [path for path in store.folder.rglob("*") if path.is_file()]
    assert not any(b"dummy" in path.read_bytes() for path in files)


def test_a_server_runs_what_is_declared(store, broker, topic):
    changes = Topic(broker, "changes", 2)
    store.run("import", "-", *MAPPING, stdin="order,at\nO0,2024-03-15\n")
    store.run(
        "sql",
        f"""CREATE MATERIALIZED VIEW counts AS
                SELECT entity_id, count(*) AS n FROM history.orders GROUP BY 1;
            CREATE SOURCE shop FROM '{topic.url}'
                WITH (entity_type = 'orders', entity_id = 'order', time = 'at');
            CREATE SINK feed FROM counts INTO '{changes.url}' WITH (key = 'entity_id')""",
    )

    def errors():
        return [error for (error,) in store.rows("SELECT error FROM system.connectors")]

    def followed():
        rows = Counter()
        for message in changes.messages():
            row = json.loads(message.value())
            assert message.key().decode() == row["entity_id"]
            rows[row["entity_id"], row["n"]] += 1 if row["_change_type"] == "insert" else -1
            assert rows[row["entity_id"], row["n"]] in (0, 1)
        return sorted(rows.elements())

    with reprise_server(store.folder):
        eventually(errors, lambda found: all("--allow-target" in (it or "") for it in found))
    allowed = ["--allow-target", f"kafka://{broker.address}"]
    for pause in [0.5, 1, 1.5, 2, 2.5, 3]:
        with reprise_server(store.folder, *allowed) as served:
            end = time.monotonic() + pause
            while time.monotonic() < end:
                topic.send(*(order(number % 7) for number in range(20)))
            served.process.kill()
    with reprise_server(store.folder, *allowed):
        eventually(errors, [None, None])
        topic.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result()
        topic.send(order(9), partition=1)
        total = len(topic.messages()) + 1
        eventually(lambda: store.rows("SELECT sum(n) FROM counts"), [(total,)])
        eventually(followed, sorted(store.rows("SELECT * FROM counts")))
