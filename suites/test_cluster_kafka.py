"""A shared store with its log on Kafka, and its archive on MinIO."""

import json
import secrets
from contextlib import ExitStack
from urllib.request import urlopen

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from cluster_faults import check_under_faults
from conftest import Store
from kafka_server import Kafka
from servers import reprise_server
from waiting import eventually

ARCHIVE = ["--archive", "s3://lake/shop"]


@pytest.fixture
def broker(service, tmp_path):
    broker = Kafka(tmp_path)
    with service.running(), ExitStack() as broker.life:
        broker.life.enter_context(broker.running())
        yield broker


def append(url, number, note=""):
    event = {"entity_type": "orders", "entity_id": "O1", "business_time": "2024-03-15"}
    event |= {"event_id": str(number), "payload": {"note": note}}
    urlopen(f"{url}/v1/events", json.dumps(event).encode())


def test_nothing_is_lost_under_faults_and_the_history_is_linearizable(broker, service, tmp_path):
    def restart():
        broker.life.close()
        broker.life.enter_context(broker.running())

    check_under_faults(
        tmp_path, ["--log", broker.create_log("log"), *ARCHIVE], service.port, restart
    )


def test_a_topic_that_could_lose_entries_is_refused(broker, store):
    faults = {
        "is compacted": {"cleanup_policy": "compact"},
        "retention.ms=-1": {"retention_ms": "1000000"},
        "unclean": {"unclean_leader_election_enable": "true"},
        "min.insync.replicas": {"flush_messages": "1000"},
    }
    for number, (cause, settings) in enumerate(faults.items()):
        log = broker.create_log(f"log{number}", **settings)
        assert cause in store.fail("serve", "--listen", "0", "--log", log, *ARCHIVE)


def test_large_entries_strangers_messages_trimming_and_retention(broker, tmp_path):
    flags = ["--log", broker.create_log("log"), *ARCHIVE]
    settings = {"bootstrap.servers": broker.address}
    consumer, note = Consumer({**settings, "group.id": "test"}), secrets.token_hex(3_000_000)
    with reprise_server(tmp_path / "a", *flags) as first:
        append(first.url, 1, note)
        with reprise_server(tmp_path / "b", *flags) as second:
            stranger = Producer(settings)
            stranger.produce("log", b"hello")
            stranger.flush()
            append(second.url, 2)
            assert Store(second.url).rows("SELECT note FROM history.orders") == [(note,), ("",)]
            Store(second.url).run("maintain")
        assert consumer.get_watermark_offsets(TopicPartition("log", 0))[0] > 8
        append(first.url, 3)
        first.process.kill()
    serve = ["serve", "--listen", "0", *flags]
    assert "another store" in Store(tmp_path / "c").fail(*serve[:-1], "s3://lake/other")
    admin = AdminClient(settings)
    for deletion in admin.delete_records([TopicPartition("log", 0, -1)]).values():
        deletion.result()
    assert "the entries after version 2" in Store(tmp_path / "c").fail(*serve)


def test_a_source_and_a_sink_move_with_the_writer(broker, tmp_path):
    settings, cluster = {"bootstrap.servers": broker.address}, f"kafka://{broker.address}"
    admin = AdminClient(settings)
    for made in admin.create_topics([NewTopic("orders", 2), NewTopic("changes", 1)]).values():
        made.result()
    flags = ["--log", broker.create_log("log"), *ARCHIVE, "--allow-target", cluster]
    with ExitStack() as stack:
        servers = [stack.enter_context(reprise_server(tmp_path / it, *flags)) for it in "abc"]
        store, producer = Store(",".join(served.url for served in servers)), Producer(settings)
        store.run(
            "sql",
            f"""CREATE SOURCE shop FROM '{cluster}/orders'
                    WITH (entity_type = 'orders', entity_id = 'n', time = 'at');
                CREATE MATERIALIZED VIEW ids AS SELECT entity_id FROM events;
                CREATE SINK out FROM ids INTO '{cluster}/changes'""",
        )

        def stored():
            return store.rows("SELECT count(*) FROM events")[0][0]

        for number in range(3000):
            producer.produce("orders", json.dumps({"n": number, "at": "2024-03-15"}))
            if number % 1000 == 999 and len(servers) > 1:
                eventually(stored, lambda count, least=number - 999: count > least)
                writer = next(
                    it for it in servers if Store(it.url).run("status")[0]["role"] == "writer"
                )
                writer.process.kill()
                servers.remove(writer)
        producer.flush()
        consumer = Consumer({**settings, "group.id": "test", "auto.offset.reset": "earliest"})
        consumer.subscribe(["changes"])
        seen = []

        def take():
            seen.extend(
                int(json.loads(it.value())["entity_id"]) for it in consumer.consume(5000, 1)
            )
            return len(set(seen))

        eventually(take, 3000)
        take()
        assert sorted(seen) == list(range(3000))
        assert stored() == 3000
        assert store.rows("SELECT count(*) FROM system.attempts") == [(0,)]
