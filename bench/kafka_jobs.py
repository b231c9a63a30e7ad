"""Ingesting from Kafka, beside Kafka's own consumer benchmark."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from kafka_server import Kafka, tool
from measure import Run, medians, process, report, reprise, require_same
from store_jobs import Inputs
from workload import STATUSES

MESSAGES = 1_000_000
MAPPING = "--entity-type orders --entity-id order_id --time ts --id id"


def fill(address: str, count: int) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic("orders", 4)])["orders"].result()
    producer = Producer({"bootstrap.servers": address, "linger.ms": 50})
    for number, status in zip(range(count), itertools.cycle(STATUSES)):
        order = f"ORD-{number // 5:09}"
        value = (
            f'{{"id":"{number * 2654435761 % 2**64:032x}","order_id":"{order}","status":"{status}",'
            f'"ts":{1710460800000 + number},"customer":{number // 5 % 200000},'
            f'"region":"R{number // 5 % 34:02}","amount":{number * 7 % 99900 / 100}}}'
        )
        producer.produce("orders", value, order)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def ingest(inputs: Inputs) -> None:
    """a million JSON messages from Kafka, against its consumer benchmark"""
    broker = Kafka(Path(tempfile.mkdtemp(dir=inputs.folder)))

    def ours() -> Run:
        store = Path(tempfile.mkdtemp(dir=inputs.folder)) / "store"
        url = f"kafka://{broker.address}/orders"
        run = reprise(store, "ingest", url, "--no-follow", *MAPPING.split())
        return replace(run, rows=reprise(store, "sql", "SELECT count(*) FROM events").rows)

    def theirs() -> Run:
        flags = ["--bootstrap-server", broker.address, "--num-records", str(MESSAGES)]
        command = tool("ConsumerPerformance", "--topic", "orders", *flags)
        run = process([str(word) for word in command])
        # Its own rate, which leaves out the start of Java.
        count, rate = run.rows[-1][4:6]
        return replace(run, seconds=MESSAGES / float(rate), rows=[[count.strip()]])

    with broker.running():
        fill(broker.address, MESSAGES)
        ingested, consumed = medians(inputs.repeats, ours, theirs)
    require_same("kafka", ingested.rows, consumed.rows)
    report("ingest", ingested, "kafka-consumer-perf-test", consumed)
