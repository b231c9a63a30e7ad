"""One Apache Kafka broker on loopback, and its tools."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from servers import free_port, running


def java(main: str, *arguments: str | Path) -> list[str | Path]:
    return ["java", "-Xmx1g", "-cp", os.environ["KAFKA_JARS"], main, *arguments]


def tool(name: str, *arguments: str | Path) -> list[str | Path]:
    return java(f"org.apache.kafka.tools.{name}", *arguments)


class Kafka:
    """With `keystore`, a PEM file, it also takes the account ada/dummy at `secure_address`."""

    def __init__(self, folder: Path, keystore: Path | None = None) -> None:
        self.folder, self.port = folder, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.secure_address = f"localhost:{free_port()}"
        controller = f"127.0.0.1:{free_port()}"
        secure = f",SASL_SSL://{self.secure_address}" if keystore else ""
        modules = "org.apache.kafka.common.security"
        (folder / "kafka.properties").write_text(f"""
            process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
            listeners=PLAINTEXT://{self.address},CONTROLLER://{controller}{secure}
            log.dirs={folder / "kafka"}
            auto.create.topics.enable=false
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.num.partitions=1
            transaction.state.log.min.isr=1
            group.initial.rebalance.delay.ms=0
            ssl.keystore.type=PEM
            ssl.keystore.location={keystore}
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.sasl_ssl.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_ada="dummy";
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
        """)
        flags = ["--config", str(folder / "kafka.properties"), "--cluster-id", "A" * 21 + "Q"]
        account = ["--add-scram", "SCRAM-SHA-512=[name=ada,password=dummy]"]
        command = java("kafka.tools.StorageTool", "format", *flags, *account)
        subprocess.run(command, check=True, capture_output=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        command = java("kafka.Kafka", self.folder / "kafka.properties")
        with running(command, self.port, self.folder / "kafka.log", signal.SIGTERM):
            yield

    def create_log(self, topic: str, **settings: str) -> str:
        """Makes a topic that a cluster takes, unless `settings` spoil it. Returns its URL."""
        wanted = {"retention_ms": "-1", "flush_messages": "1", **settings}
        config = {name.replace("_", "."): value for name, value in wanted.items()}
        admin = AdminClient({"bootstrap.servers": self.address})
        admin.create_topics([NewTopic(topic, 1, config=config)])[topic].result()
        return f"kafka://{self.address}/{topic}"
