"""The remote archive on MinIO, and on Garage, which ignores conditional writes."""

import gzip
import shutil
import subprocess

import pytest
from pyarrow.fs import S3FileSystem
from pyiceberg.catalog import load_catalog

from archive_cases import MAPPING, ArchiveCases, load, restored, status
from breaking_proxy import breaking_proxy
from conftest import Store
from minio_server import KEY, SECRET
from servers import free_port, reprise_server, running


@pytest.fixture
def place(service):
    with service.running():
        yield f"{service.url}/shop"


class TestMinio(ArchiveCases):
    pass


def test_another_engine_reads_the_tables_there(store, service, place):
    load(store, 1, 2)
    store.run("sql", f"ALTER STORE SET (archive = '{place}')")
    load(store, 3)
    with reprise_server(store.folder) as served:
        settings = {"uri": f"{served.url}/iceberg", "s3.endpoint": service.endpoint}
        table = load_catalog(**settings, **{"s3.region": "us-east-1"}).load_table("archive.orders")
    shutil.rmtree(store.folder)
    assert sorted(table.scan().to_arrow()["event_id"].to_pylist()) == ["1", "2", "3"]


def test_what_is_damaged_or_missing_there_is_named_and_sent_again(store, service, place, tmp_path):
    load(store, 1, 2)
    store.run("sql", f"ALTER STORE SET (archive = '{place}')")
    [(path, size)] = store.rows("SELECT path, bytes FROM system.files")
    s3, key = S3FileSystem(endpoint_override=service.endpoint), f"{place[5:]}/{path}"
    with s3.open_output_stream(key) as file:
        file.write(bytes(size))
    assert f"{path} is damaged" in Store(tmp_path / "new").fail("restore", place)
    s3.delete_file(key)
    assert f"{path}: there is no such file" in Store(tmp_path / "new").fail("restore", place)
    store.run("maintain")
    assert restored(place, tmp_path / "new")[0].rows("SELECT count(*) FROM events") == [(2,)]


@pytest.mark.parametrize("is_delivered", [False, True])
def test_a_request_whose_connection_breaks_is_sent_again(
    store, service, place, tmp_path, monkeypatch, is_delivered
):
    """Each request breaks once, before it arrives or after it has been carried out."""
    seen = set()

    def breaks(request_line):
        seen.symmetric_difference_update({request_line})
        return request_line in seen

    load(store, 1, 2)
    with breaking_proxy(service.port, breaks, is_delivered) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        store.run("sql", f"ALTER STORE SET (archive = '{place}')")
        load(store, 3)
        store.run("maintain")
        assert restored(place, tmp_path / "new")[0].rows("SELECT count(*) FROM events") == [(3,)]


def test_an_archive_whose_first_copy_fails_exits_with_3(store, service, place, monkeypatch):
    load(store, 1, 2)
    with breaking_proxy(service.port, lambda line: b".parquet" in line, False) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        store.run("sql", f"ALTER STORE SET (archive = '{place}')", status=3)


def test_a_file_of_any_name_is_imported(store, service, place, monkeypatch):
    url = f"{place}/3月 50% [final].csv.gz"
    s3 = S3FileSystem(endpoint_override=service.endpoint)
    with s3.open_output_stream(url[5:], compression=None) as file:
        rows = "".join(f"{number},O1,2024-03-15\n" for number in range(30_000))
        file.write(gzip.compress(f"id,order,at\n{rows}".encode(), 0))
    assert store.run("import", url, *MAPPING)[0]["appended"] == 30_000
    assert "bucket" in store.fail("import", "s3://missing/orders/", *MAPPING)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "access is denied" in store.fail("import", url, *MAPPING)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "AWS_ACCESS_KEY_ID" in store.fail("import", url, *MAPPING)


def test_a_service_that_ignores_conditional_writes_is_refused(store, service, tmp_path):
    settings, rpc = tmp_path / "garage.toml", f"127.0.0.1:{free_port()}"
    settings.write_text(f"""
        metadata_dir = "{tmp_path}/meta"
        data_dir = "{tmp_path}/data"
        replication_factor = 1
        rpc_bind_addr = "{rpc}"
        rpc_public_addr = "{rpc}"
        rpc_secret = "{SECRET}"
        s3_api = {{ s3_region = "us-east-1", api_bind_addr = "127.0.0.1:{service.port}" }}
    """)

    def garage(arguments):
        return subprocess.check_output(["garage", "-c", settings, *arguments.split()], text=True)

    with running(["garage", "-c", settings, "server"], service.port, tmp_path / "garage.log"):
        garage(f"layout assign -z here -c 1G {garage('node id -q')[:16]}")
        garage("layout apply --version 1")
        garage("bucket create lake")
        garage(f"key import --yes {KEY} {SECRET}")
        garage(f"bucket allow --read --write lake --key {KEY}")
        load(store, 1)
        refusal = store.fail("sql", "ALTER STORE SET (archive = 's3://lake/shop')")
        as_log = Store(tmp_path / "cache").fail("serve", "--listen", "0", "--log", "s3://lake/log")
    assert "ignores conditional writes" in refusal and "ignores conditional writes" in as_log
    assert status(store)["remote_archive"] is None
