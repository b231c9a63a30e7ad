"""Tables in real PostgreSQL and MySQL servers that sinks keep equal to ours."""

import json
import random
import signal
import time
import urllib.request
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pymysql
import pytest

from servers import free_port, mysql_command, postgres_command, reprise_server, running
from waiting import eventually

MAPPING = ["--entity-type", "orders", "--entity-id", "order", "--time", "at"]
TOTALS = "SELECT region, count(*) AS n, sum(total) AS total FROM orders GROUP BY 1"


class Database:
    def __init__(self, url, connect, others, kill):
        self.url, self.connect, self.others, self.kill = url, connect, others, kill

    def rows(self, query):
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall()) if cursor.description else []

    def drop_connections(self):
        for (number,) in self.rows(self.others):
            try:
                self.rows(self.kill.format(number))
            except pymysql.OperationalError as error:
                assert "Unknown thread" in str(error)


def postgresql(folder, port, certificates):
    (folder / "password").write_text("dummy")
    flags = ["-A", "scram-sha-256", "--pwfile", folder / "password"]
    command = postgres_command(folder / "data", port, *flags)
    command += ["-l", f"--ssl_cert_file={certificates}/server.pem"]
    command += [f"--ssl_key_file={certificates}/server.key"]
    return command, Database(
        f"postgres://ada@localhost:{port}/postgres",
        lambda: psycopg.connect(f"postgres://ada:dummy@127.0.0.1:{port}/postgres", autocommit=True),
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'reprise'",
        "SELECT pg_terminate_backend({})",
    )


def mysql(folder, port, certificates):
    start = "CREATE DATABASE shop;\nCREATE USER ada IDENTIFIED BY 'dummy';\nGRANT ALL ON shop.* TO ada;\n"
    command = [*mysql_command(folder, port, start), "--sql-mode=ANSI"]
    command += [f"--ssl-cert={certificates}/server.pem", f"--ssl-key={certificates}/server.key"]
    account = {"user": "ada", "password": "dummy", "database": "shop"}
    return command, Database(
        f"mysql://ada@localhost:{port}/shop",
        lambda: pymysql.connect(host="127.0.0.1", port=port, autocommit=True, **account),
        "SELECT id FROM information_schema.processlist WHERE id <> connection_id()",
        "KILL {}",
    )


def is_ready(database):
    try:
        return database.rows("SELECT 1") == [(1,)]
    except (psycopg.OperationalError, pymysql.OperationalError):
        return False


@pytest.fixture(scope="module", params=[postgresql, mysql])
def database(request, tmp_path_factory, certificates):
    folder, port = tmp_path_factory.mktemp("sql"), free_port()
    command, database = request.param(folder, port, certificates)
    stop = signal.SIGTERM if request.param is mysql else signal.SIGINT
    with running(command, port, folder / "log", stop):
        eventually(lambda: is_ready(database), True)
        yield database


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("SECRET", "dummy")


def at(database, table):
    return f"{database.url}/{table}?password_env=SECRET"


def sync(store, *arguments):
    [totals] = store.run("sync", *arguments, "--no-follow")
    return totals["written"], totals["deleted"]


def test_a_field_with_the_name_of_a_system_column_arrives(store, database):
    store.run("import", "-", *MAPPING, stdin="order,at,xmin\nO1,2024-03-15,5\n")
    assert sync(store, "orders", "--to", at(database, "boxes")) == (1, 0)
    name = "xmin_" if database.url.startswith("postgres") else "xmin"
    assert database.rows(f"SELECT {name} FROM boxes") == [(5,)]


def test_an_entity_table_with_new_fields_corrections_and_deletes(store, database):
    def load(rows, *flags):
        store.run("import", "-", *MAPPING, "--id", "id", "--type", "type", *flags, stdin=rows)

    def assert_equal(columns):
        query = f"SELECT entity_id, {columns} FROM orders ORDER BY 1"
        assert database.rows(query) == store.rows(query) != []

    store.run("sql", "ALTER ENTITY orders SET (delete_on = 'Gone')")
    load(
        "id,order,type,at,total,gift\n"
        "1,O1,New,2024-03-15 10:00:00.25,5,true\n2,O2,New,2024-03-16,,\n3,O3,New,2024-03-17,7,false\n"
    )
    assert sync(store, "orders", "--to", at(database, "orders")) == (3, 0)
    assert sync(store, "orders") == (0, 0)
    assert_equal("total, gift, event_count")
    [(first,)] = database.rows("SELECT min(business_time) FROM orders")
    assert first.replace(tzinfo=first.tzinfo or UTC) == datetime(2024, 3, 15, 10, 0, 0, 250000, UTC)

    load("id,order,type,at,total\n4,O1,Paid,2024-03-18,6\n5,O2,Gone,2024-03-18,\n")
    assert sync(store, "orders") == (1, 1)
    assert_equal("total, gift, event_count")

    load(
        'id,order,type,at,total,"a ""b"");--"\n3,O3,New,2024-03-17,12345678901234567890.25,"\'😀\\"\n',
        "--on-conflict=correct",
    )
    store.run("void", "orders", "5")
    sync(store, "orders")
    assert_equal('total, gift, "a ""b"");--"')

    database.rows("DROP TABLE orders")
    assert sync(store, "orders") == (3, 0)


def test_a_view_stays_equal_through_kills_and_dropped_connections(store, database):
    dice = random.Random(1)

    def append(served):
        events = [
            {
                "entity_type": "orders",
                "entity_id": f"O{dice.randrange(300)}",
                "business_time": 1710460800 + dice.randrange(100_000),
                "payload": {
                    "region": dice.choice([None, *range(200)]),
                    "total": dice.randrange(999) / 4,
                },
            }
            for _ in range(20)
        ]
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(
            f"{served.url}/v1/events", json.dumps(events).encode(), headers
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    def mirrored():
        """The table, which is always the view at the version that its cursor names."""
        rows = database.rows(
            "SELECT version, region, n, total FROM totals, reprise_sinks WHERE table_name = 'totals'"
        )
        found = {row[1:] for row in rows}
        assert found == set(store.rows(f"SELECT * FROM totals VERSION AS OF {rows[0][0]}"))
        assert len(found) == len(rows)
        return found

    store.run("import", "-", *MAPPING, stdin="order,at,region,total\nO1,2024-03-15,1,0.25\n")
    store.run(
        "sql",
        f"CREATE MATERIALIZED VIEW totals AS {TOTALS};"
        f"CREATE SINK report FROM totals INTO '{at(database, 'totals')}' WITH (key = 'region')",
    )
    sync(store, "report")
    allowed = ["--allow-target", database.url]
    for _ in range(6):
        before = mirrored()
        with reprise_server(store.folder, *allowed) as served:
            # The faults begin once the sink is at work, or they could keep it from ever starting.
            append(served)
            eventually(mirrored, before.__ne__)
            end = time.monotonic() + dice.uniform(1, 3)
            while time.monotonic() < end:
                append(served)
                if dice.random() < 0.05:
                    database.drop_connections()
            served.process.kill()
        mirrored()
    with reprise_server(store.folder, *allowed) as served:
        eventually(mirrored, set(store.rows(TOTALS)))
        database.drop_connections()
        append(served)
        eventually(mirrored, set(store.rows(TOTALS)))
        eventually(lambda: store.rows("SELECT error FROM system.connectors"), [(None,)])


def test_what_is_not_the_sinks_own_is_left_alone(store, database, tmp_path):
    rows = "order,at,region\nO1,2024-03-15,1\nO2,2024-03-15,1\n"
    store.run("import", "-", *MAPPING, stdin=rows)
    database.rows("CREATE TABLE theirs AS SELECT 1 AS n")
    assert "not made by a sink" in store.fail("sync", "orders", "--to", at(database, "theirs"))
    assert database.rows("SELECT * FROM theirs") == [(1,)]

    url = at(database, "ours")
    assert "same key (region)" in store.fail("sync", "orders", "--to", url, "--key", "region")
    assert sync(store, "orders", "--to", url) == (2, 0)
    other = type(store)(tmp_path / "other")
    other.run("import", "-", *MAPPING, stdin=rows)
    assert "belongs to" in other.fail("sync", "orders", "--to", url)


def test_a_restored_store_takes_back_what_it_lost(store, database, tmp_path):
    store.run("import", "-", *MAPPING, stdin="order,at\nO1,2024-03-15\n")
    sync(store, "orders", "--to", at(database, "restored"))
    store.run("backup", tmp_path / "backup")
    store.run("import", "-", *MAPPING, stdin="order,at\nO2,2024-03-15\n")
    sync(store, "orders")
    store.folder = tmp_path / "restored"
    store.run("restore", tmp_path / "backup")
    store.run("import", "-", *MAPPING, stdin="order,at\nO3,2024-03-15\n")
    sync(store, "orders")
    assert database.rows("SELECT entity_id FROM restored ORDER BY 1") == [("O1",), ("O3",)]


def test_tls_and_passwords(store, database, certificates, monkeypatch):
    store.run("import", "-", *MAPPING, stdin="order,at\nO1,2024-03-15\n")
    url = f"{at(database, 'secure')}&tls=true"
    assert "UnknownIssuer" in store.fail("sync", "orders", "--to", url)
    assert sync(store, "orders", "--to", f"{url}&ca_file={certificates / 'ca.pem'}") == (1, 0)
    monkeypatch.setenv("SECRET", "wrong")
    assert "password" in store.fail("sync", "orders")
