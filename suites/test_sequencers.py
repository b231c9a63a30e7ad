"""Sequence numbers from real Redis, etcd and PostgreSQL servers."""

import os
import subprocess

from sequencing import check_counter
from servers import free_port, redis_command, running


def test_redis(tmp_path):
    port = free_port()

    def start(name):
        (tmp_path / name).mkdir(exist_ok=True)
        command = [*redis_command(tmp_path / name, port), "--requirepass", "dummy"]
        return running(command, port, tmp_path / "redis.log")

    check_counter(tmp_path, f"redis://:dummy@127.0.0.1:{port}?key=orders", start)


def test_etcd(tmp_path):
    port = free_port()
    clients, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    flags = (
        f"--listen-client-urls {clients} --advertise-client-urls {clients} --listen-peer-urls {peers}"
        f" --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
    )

    def start(name):
        command = ["etcd", "--data-dir", tmp_path / name, *flags.split()]
        return running(command, port, tmp_path / "etcd.log")

    check_counter(tmp_path, f"etcd://127.0.0.1:{port}?key=/shop/orders", start)


def test_postgresql(tmp_path):
    port = free_port()
    # PostgreSQL does not run as root.
    user = ["unshare", "--map-user=65534"] if os.geteuid() == 0 else []

    def start(name):
        data = ["-D", tmp_path / name]
        if not (tmp_path / name).exists():
            subprocess.run([*user, "initdb", *data, "-U", "shop", "-A", "trust"], check=True)
            create = b"CREATE SEQUENCE orders INCREMENT 3"
            subprocess.run(
                [*user, "postgres", "--single", *data, "postgres"], input=create, check=True
            )
        command = [*user, "postgres", *data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        return running(command, port, tmp_path / "postgres.log")

    check_counter(
        tmp_path, f"postgres://shop:dummy@127.0.0.1:{port}/postgres?sequence=orders", start
    )
