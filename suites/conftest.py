"""Stores that the real binary writes, for other engines to read."""

import json
import os
import subprocess
from contextlib import contextmanager
from decimal import Decimal

import pytest

from minio_server import Minio
from servers import reprise_server


class Store:
    def __init__(self, folder):
        self.folder = folder

    def command(self, *arguments):
        return [os.environ["REPRISE"], *map(str, arguments), "--store", self.folder]

    def fail(self, *arguments):
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True, check=False)
        assert done.returncode in (1, 2), done.stderr
        return done.stderr

    @contextmanager
    def running(self, *arguments):
        """A command that is killed at the end."""
        with subprocess.Popen(self.command(*arguments)) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, stdin=None, format="jsonl", status=0):
        done = subprocess.run(
            self.command(*arguments, "--format", format),
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return [json.loads(line, parse_float=Decimal) for line in done.stdout.splitlines()]

    def rows(self, query):
        return [tuple(row.values()) for row in self.run("sql", query)]

    def snapshots(self):
        """The id, the version and the metadata of each Iceberg snapshot, oldest first."""
        return self.rows(
            "SELECT snapshot_id, version, metadata_location FROM system.snapshots"
            " ORDER BY version, snapshot_id"
        )

    def events_at(self, version, table="history.orders"):
        """The table `events` has the superseded events and the voids too."""
        return self.rows(
            "SELECT position, _version, event_id, entity_id,"
            " arrow_cast(business_time, 'Int64'), arrow_cast(record_time, 'Int64')"
            f" FROM {table} VERSION AS OF {version} ORDER BY position"
        )

    def current_orders(self):
        return self.rows("SELECT event_id, amount, note FROM history.orders ORDER BY position")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def command_on_path(monkeypatch):
    """The Python package then runs the binary that is being tested."""
    monkeypatch.setenv("PATH", os.path.dirname(os.environ["REPRISE"]), prepend=os.pathsep)


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A MinIO that is not running yet, and that every command is set up for."""
    minio = Minio(tmp_path / "minio")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in minio.variables.items():
        monkeypatch.setenv(name, value)
    return minio


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca.pem, and with server.pem and server.key for localhost."""
    folder = tmp_path_factory.mktemp("certificates")
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    for flags in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        (
            "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
            " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        ),
    ]:
        subprocess.run(f"{new} {flags}".split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(params=["as written", "expired", "moved"])
def orders(request, store):
    """A table that gained a field, widened another, was corrected, and was compacted twice."""

    def load(text, *flags):
        mapping = ["--entity-type", "orders", "--entity-id", "order", "--time", "at", "--id", "id"]
        store.run("import", "-", *mapping, *flags, stdin=text)

    load("id,order,at,amount\n1,O1,0001-01-02 10:00,7\n2,O2,9999-12-30 10:00,8\n")
    load("id,order,at,amount,note\n3,O1,2024-03-15 10:00:00.123456789,12.25,Zoë\n")
    store.run("maintain")
    load("id,order,at,amount\n1,O1,2024-03-15 09:00,70\n", "--on-conflict", "correct")
    store.run("void", "orders", "2")
    tagged = {
        "event_id": "4",
        "entity_type": "orders",
        "entity_id": "O3",
        "business_time": "2024-03-15T11:00:00Z",
        "tags": {"actor": "Ada"},
        "payload": {"amount": 1, "note": None},
    }
    store.run("import", "-", stdin=json.dumps(tagged))
    if request.param == "moved":
        store.folder = store.folder.rename(store.folder.with_name("a new home"))
    store.run("maintain", "--retention", "0s" if request.param == "expired" else "7d")
    load("id,order,at,amount\n5,O3,2024-03-15 12:00,0.5\n")
    return store


@pytest.fixture
def catalog(orders):
    """The URL of a server's Iceberg catalog, which wants the token `dummy`."""
    token = orders.folder.with_name("token")
    token.write_text("dummy")
    with reprise_server(orders.folder, "--token", f"read=file:{token}") as served:
        yield f"{served.url}/iceberg"


@pytest.fixture
def current_orders_query():
    """It needs no care for corrections, voids or widened fields."""
    return "SELECT event_id, amount, note FROM archive ORDER BY position"


@pytest.fixture
def shop(store):
    """A server, with its PostgreSQL port, on a store of two versions."""
    mapping = ["--entity-type", "orders", "--entity-id", "order", "--time", "at", "--id", "id"]
    for rows in [
        "1,O1,2024-03-15 10:00:00.25,PENDING,64.80,true\n2,O2,2024-03-15 11:00,Zoë's,-0.05,\n",
        "3,O1,2024-03-16 09:00,PAID,12345678901234567890.25,false\n",
    ]:
        store.run("import", "-", *mapping, stdin=f"id,order,at,status,amount,gift\n{rows}")
    store.run("sql", "CREATE MATERIALIZED VIEW counts AS SELECT count(*) AS n FROM orders")
    with reprise_server(store.folder, "--postgres", "0", "--query-timeout", "20s") as served:
        yield served
