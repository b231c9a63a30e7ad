"""A shared store on MinIO."""

import json
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import psycopg
import pytest
from pyiceberg.catalog import load_catalog

from archive_cases import load
from cluster_faults import check_under_faults
from conftest import Store
from servers import free_port, reprise_server
from waiting import eventually

LOG = ["--log", "s3://lake/shop"]
EVENT = b'{"entity_type": "orders", "entity_id": "O1", "business_time": "2024-03-15"}'


def test_nothing_is_lost_under_faults_and_the_history_is_linearizable(service, tmp_path):
    with ExitStack() as minio:

        def restart():
            minio.close()
            minio.enter_context(service.running(signal.SIGKILL))

        restart()
        check_under_faults(tmp_path, LOG, service.port, restart)


def test_another_engine_reads_a_moved_store_through_a_follower(service, store, tmp_path):
    load(store, 1, 2)
    with service.running():
        store.run("share", *LOG)
        with (
            reprise_server(tmp_path / "a", *LOG) as first,
            reprise_server(tmp_path / "b", *LOG, "--postgres", "0") as second,
        ):
            load(Store(first.url), 3)
            with psycopg.connect(second.postgres_url, options="-c read=stale") as connection:
                count = "SELECT count(*) FROM events"
                eventually(lambda: connection.execute(count).fetchone(), (3,))
            settings = {"uri": f"{second.url}/iceberg", "s3.endpoint": service.endpoint}
            catalog = load_catalog(**settings, **{"s3.region": "us-east-1"})
            ids = catalog.load_table("archive.orders").scan().to_arrow()["event_id"]
    assert sorted(ids.to_pylist()) == ["1", "2", "3"]


def test_nothing_is_acknowledged_or_read_while_the_log_is_out_of_reach(service, tmp_path):
    with ExitStack() as servers:
        with service.running():
            url = servers.enter_context(reprise_server(tmp_path / "a", *LOG)).url
            urlopen(f"{url}/v1/events", EVENT)
        statuses = []
        for path, body in [("events", EVENT), ("events", EVENT), ("sql", b"SELECT 1")]:
            with pytest.raises(HTTPError) as failure:
                urlopen(f"{url}/v1/{path}", body)
            assert "the shared log" in failure.value.read().decode()
            statuses.append(failure.value.status)
        assert statuses[1:] == [503, 503]
        Store(url).run("status", status=3)
        assert Store(url).run("sql", "SELECT count(*) AS n FROM events", "--stale") == [{"n": 1}]
        with service.running():
            eventually(lambda: json.load(urlopen(f"{url}/v1/status"))["cluster"]["is_writer"], True)
            load(Store(url), 7)
            assert Store(url).rows("SELECT count(*) FROM events") == [(2,)]


def test_the_setup_in_deploy_passes_writes_on_over_tls_with_the_clients_own_token(
    service, certificates, tmp_path
):
    for name, source in {
        "chain.pem": "server.pem",
        "key.pem": "server.key",
        "authority.pem": "ca.pem",
    }.items():
        shutil.copy(certificates / source, tmp_path / name)
    for name in ["shop", "admin"]:
        (tmp_path / f"{name}.token").write_text(f"dummy-{name}")
    settings = tmp_path / "server.toml"
    text = Path("deploy/cluster/server.toml").read_text()
    settings.write_text(text.replace("/etc/reprise", str(tmp_path)))
    admin = [
        "--ca-certificate",
        tmp_path / "authority.pem",
        "--token-file",
        tmp_path / "admin.token",
    ]
    ports = [free_port() for _ in range(3)]
    stores = [Store(f"https://localhost:{port}") for port in ports]
    with service.running(), ExitStack() as servers:
        for port, store in zip(ports, stores, strict=True):
            flags = ["--config", settings, "--advertise", store.folder]
            servers.enter_context(reprise_server(tmp_path / str(port), *flags, port=port))
            store.run("sql", f"CREATE TAG t{port}", *admin)
        roles = [store.run("status", *admin)[0]["role"] for store in stores]
        assert roles == ["writer", "follower", "follower"]
        shop = [*admin[:-1], tmp_path / "shop.token"]
        assert "scope admin" in stores[1].fail("sql", f"DROP TAG t{ports[0]}", *shop)
