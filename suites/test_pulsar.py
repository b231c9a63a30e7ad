"""Sources and replays against a real Apache Pulsar broker."""

import json
import signal
import subprocess
import time
from datetime import UTC, datetime

import pulsar
import pytest

from pulsar_server import Pulsar, token_of
from waiting import eventually

MAPPING = ["--entity-type", "orders", "--entity-id", "order", "--time", "at"]


class Topic:
    def __init__(self, broker, name, partitions=0):
        self.broker, self.name, self.url = broker, name, f"pulsar://{broker.address}/{name}"
        self.path = f"persistent/public/default/{name}"
        broker.admin(
            "PUT", *([f"{self.path}/partitions", partitions] if partitions else [self.path])
        )

    def client(self):
        return pulsar.Client(
            f"pulsar://{self.broker.address}",
            authentication=pulsar.AuthenticationToken(token_of("test")),
            logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
        )

    def send(self, messages, **options):
        """Each is a value, or a value with a key and more."""
        client, results = self.client(), []
        producer = client.create_producer(self.name, block_if_queue_full=True, **options)
        for message in messages:
            value, more = message if isinstance(message, tuple) else (message, {})
            value = json.dumps(value).encode() if isinstance(value, dict) else value
            producer.send_async(value, lambda result, _: results.append(result), **more)
        producer.flush()
        eventually(lambda: len(results), len(messages))
        client.close()
        assert set(results) == {pulsar.Result.Ok}

    def keep(self):
        self.broker.admin("PUT", f"{self.path}/subscription/test")
        return self

    def messages(self, count):
        client = self.client()
        consumer = client.subscribe(self.name, "test")
        messages = [consumer.receive(60_000) for _ in range(count)]
        with pytest.raises(pulsar.Timeout):
            consumer.receive(1000)
        client.close()
        return messages


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Pulsar(tmp_path_factory.mktemp("pulsar"))
    with broker.running():
        yield broker


@pytest.fixture
def topic(broker, request):
    return Topic(broker, request.node.originalname + str(time.time_ns()))


def order(number):
    return {"order": f"O{number}", "at": "2024-03-15 10:00"}


def ingest(store, source, *flags, status=0):
    [totals] = store.run("ingest", source, "--no-follow", *flags, status=status)
    return totals["appended"], totals["duplicates"], totals["dead_letters"]


def test_messages_arrive_once_through_kills_and_a_restart_and_leave_unchanged(store, tmp_path):
    broker, total = Pulsar(tmp_path), 100_000

    def message(number):
        value = f'{{"order": "O{number % 997}",  "at":{1710460800 + number},"n":{number}}}'
        return value.encode(), {"partition_key": f"O{number % 997}"}

    def send(numbers):
        source.send([message(number) for number in numbers], batching_enabled=True)

    def stored():
        return store.rows("SELECT count(*) FROM events")[0][0]

    with broker.running():
        source, target = Topic(broker, "orders", 4), Topic(broker, "again", 3).keep()
        assert ingest(store, source.url, *MAPPING) == (0, 0, 0)
        for first in range(0, 90_000, 30_000):
            with store.running("ingest", "orders"):
                send(range(first, first + 1000))
                eventually(stored, first + 1000)
                send(range(first + 1000, first + 30_000))
        assert stored() < 90_000
        survivor = subprocess.Popen(store.command("ingest", "orders"))
        send(range(90_000, 91_000))
        eventually(stored, 91_000)
    with survivor, broker.running():
        try:
            send(range(91_000, total))
            eventually(stored, lambda now: now >= total, seconds=300)
        finally:
            survivor.send_signal(signal.SIGINT)
        assert survivor.wait() == 0
        # Without ids of their own, messages that were read twice would show as attempts.
        assert store.rows("SELECT count(*) FROM system.attempts") == [(0,)]
        counts = "SELECT count(*), count(DISTINCT n), min(n), max(n) FROM history.orders"
        assert store.rows(counts) == [(total, total, 0, total - 1)]
        store.run("check")

        store.run("replay", "--to", target.url, "--body", "payload")
        got = [(it.data(), {"partition_key": it.partition_key()}) for it in target.messages(total)]
    got.sort(key=lambda it: int(it[1]["partition_key"][1:]))
    assert got == [message(number) for number in sorted(range(total), key=lambda it: it % 997)]


def test_what_came_with_a_message_is_kept_and_sent_again(store, broker, topic):
    value = b'{"total": 1.50}\n'
    more = {"partition_key": "Zoë", "properties": {"tenant": "é"}, "event_timestamp": 1710496800123}
    topic.send([(value, more)])
    flags = ["--entity-type", "orders", "--entity-id", "_key", "--time", "_time"]
    assert ingest(store, topic.url, *flags) == (1, 0, 0)
    [(entity, at, tags)] = store.rows("SELECT entity_id, business_time, tags FROM events")
    assert (entity, at, tags["broker.header.tenant"]) == ("Zoë", "2024-03-15T10:00:00.123Z", "é")

    target = Topic(broker, "sent-again", 7).keep()
    store.run("replay", "--to", target.url, "--body", "payload")
    [message] = target.messages(1)
    assert (message.partition_key(), message.data()) == ("Zoë", value)
    assert message.properties()["tenant"] == "é"
    # In Java, "Zoë".hashCode() is 90166.
    assert message.topic_name().endswith(f"-partition-{90166 % 7}")

    topic.send([(b"", {"partition_key": "Zoë"})])
    assert (ingest(store, topic.name), store.rows("SELECT * FROM orders")) == ((1, 0, 0), [])


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZLib", "ZSTD"])
def test_compressed_batches_and_dead_letters(store, topic, compression):
    options = {"compression_type": getattr(pulsar.CompressionType, compression)}
    topic.send([order(1), b"{", order(2)], batching_enabled=True, **options)
    assert ingest(store, topic.url, *MAPPING, status=3) == (2, 0, 1)
    [(place, value)] = store.rows("SELECT message_id, value FROM system.dead_letters")
    assert (place.count(":"), value) == (2, "{")
    assert ingest(store, topic.name) == (0, 0, 0)
    store.run("sql", f"CALL discard_dead_letters('{topic.name}')")
    assert store.rows("SELECT dead_letters FROM system.connectors") == [(0,)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compression_type": pulsar.CompressionType.SNAPPY}, "decompressed"),
        ({"chunking_enabled": True}, "chunked"),
    ],
)
def test_what_cannot_be_read_is_never_skipped(store, topic, options, cause):
    topic.send([order(1)])
    topic.send([order(2) | {"note": "x" * 6_000_000}], **options)
    topic.send([order(3)])
    for _ in range(2):
        assert cause in store.fail("ingest", topic.url, "--no-follow", *MAPPING)
    assert store.rows("SELECT entity_id FROM orders") == [("O1",)]


def test_a_start_at_a_time_or_the_end(store, topic):
    topic.send([order(0), order(1)], batching_enabled=True)
    time.sleep(0.1)
    between = datetime.now(UTC).isoformat()
    topic.send([order(2), order(3)], batching_enabled=True)
    assert ingest(store, topic.url, *MAPPING, "--start", "latest") == (0, 0, 0)
    topic.send([order(4)])
    assert ingest(store, topic.name) == (1, 0, 0)
    assert ingest(store, topic.name, "--start", between, "--reset-offsets") == (2, 1, 0)
    assert "no offsets" in store.fail("ingest", topic.name, "--start", "3", "--reset-offsets")


def test_new_partitions_are_read(store, broker):
    topic = Topic(broker, "growing", 1)
    assert ingest(store, topic.url, *MAPPING) == (0, 0, 0)
    with store.running("ingest", "growing"):
        topic.send([order(0)])
        eventually(lambda: store.rows("SELECT count(*) FROM events"), [(1,)])
        broker.admin("POST", f"{topic.path}/partitions", 3)
        topic.send([order(number) for number in range(1, 10)])
        eventually(lambda: store.rows("SELECT count(*) FROM events"), [(10,)])
    assert store.rows("SELECT count(next_message_id) FROM system.offsets") == [(3,)]


def test_the_broker_keeps_what_is_unread_and_a_loss_is_an_error(store, broker, topic):
    def backlog():
        return broker.admin("GET", f"{topic.path}/stats")["subscriptions"][holder]["msgBacklog"]

    def trim():
        broker.admin("POST", f"{topic.path}/trim")
        return broker.admin("GET", f"{topic.path}/internalStats")["numberOfEntries"]

    holder = f"reprise-{topic.name}"
    topic.send([order(0)])
    assert ingest(store, topic.url, *MAPPING) == (1, 0, 0)
    topic.send([order(number) for number in range(1, 500)])
    assert trim() == 500
    assert ingest(store, topic.name) == (499, 0, 0)
    assert ingest(store, topic.name) == (0, 0, 0)
    eventually(backlog, 1)
    eventually(trim, 100)

    topic.send([order(number) for number in range(500, 1050)])
    broker.admin("POST", f"{topic.path}/subscription/{holder}/skip_all")
    eventually(trim, 50)
    assert "has deleted" in store.fail("ingest", topic.name, "--no-follow")
    assert ingest(store, topic.name, "--start", "earliest", "--reset-offsets") == (50, 0, 0)


def test_what_is_missing_is_named_and_not_made(store, broker):
    url = f"pulsar://{broker.address}/public/default/missing"
    store.run("import", "-", *MAPPING, stdin=json.dumps(order(1)))
    assert "no topic" in store.fail("ingest", url, *MAPPING)
    assert "no topic" in store.fail("replay", "--to", url)
    assert not any("missing" in it for it in broker.admin("GET", "persistent/public/default"))
    store.run("sql", "CREATE MATERIALIZED VIEW counts AS SELECT count(*) AS n FROM orders")
    assert "transactions" in store.fail("sync", "counts", "--to", url)


def test_a_token_over_tls(store, tmp_path, certificates, monkeypatch):
    broker = Pulsar(tmp_path, certificates)
    url = f"pulsar://{broker.secure_address}/secure?tls=true&password_env=TOKEN"
    trusting = f"{url}&ca_file={certificates / 'ca.pem'}"
    with broker.running():
        Topic(broker, "secure").send([order(1)])
        monkeypatch.setenv("TOKEN", "dummy")
        assert "token" in store.fail("ingest", trusting, *MAPPING)
        monkeypatch.setenv("TOKEN", token_of("ada"))
        assert "ca_file" in store.fail("ingest", url, *MAPPING)
        assert ingest(store, trusting, *MAPPING) == (1, 0, 0)
