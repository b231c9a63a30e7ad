"""Sequence numbers from a real ZooKeeper server."""

import os

from sequencing import check_counter
from servers import free_port, running


def test_zookeeper(tmp_path):
    port = free_port()

    def start(name):
        settings = f"dataDir={tmp_path / name}\nclientPortAddress=127.0.0.1\nclientPort={port}\n"
        (tmp_path / "zoo.cfg").write_text(f"{settings}admin.enableServer=false\n")
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        command = ["java", "-cp", os.environ["ZOOKEEPER_JARS"], main, tmp_path / "zoo.cfg"]
        return running(command, port, tmp_path / "zookeeper.log")

    check_counter(tmp_path, f"zookeeper://127.0.0.1:{port}/shop/orders", start)
