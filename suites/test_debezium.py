"""A real Debezium reads a real PostgreSQL, and each entity table equals its source table."""

import itertools
import json
import os
import random
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest

from servers import free_port, postgres_command, running
from waiting import eventually

COLUMNS = "id, n, price, day, at, labels, note, document, picture"
TABLE = """(id int PRIMARY KEY, n int, price numeric(30, 4), day date, at timestamptz,
    labels text[], note text, document jsonb, picture bytea)"""
# PostgreSQL keeps long values apart, and leaves them out of the log where they have not changed.
ROWS = """SELECT n, 0, n / 7.0 + 1e20, DATE '2024-02-27' + n, now(), ARRAY['a', long],
    long, jsonb_build_object('text', long), convert_to(long, 'UTF8')
    FROM generate_series({}, {}) n, LATERAL (SELECT string_agg(md5(n || '-' || part), '') AS long
        FROM generate_series(1, CASE n % 4 WHEN 0 THEN 300 ELSE 1 END) part) texts"""
TYPES = {"eu.orders": "orders", "us.orders": "us_orders", "us.drafts": "drafts"}


def connect(port):
    try:
        return psycopg.connect(f"postgres://ada@127.0.0.1:{port}/postgres", autocommit=True)
    except psycopg.OperationalError:
        return None


@pytest.fixture
def source(tmp_path):
    port = free_port()
    command = postgres_command(tmp_path / "data", port, "-A", "trust")
    with (
        running([*command, "-c", "wal_level=logical"], port, tmp_path / "postgres.log"),
        eventually(lambda: connect(port), bool) as connection,
    ):
        connection.execute("CREATE SCHEMA eu; CREATE SCHEMA us")
        for table in TYPES:
            connection.execute(f"CREATE TABLE {table} {TABLE}")
            connection.execute(f"INSERT INTO {table} {ROWS.format(1, 400)}")
        yield connection


@contextmanager
def capturing(folder, port):
    settings, messages = folder / "debezium.properties", folder / "changes.jsonl"
    settings.write_text(f"""
        name=shop
        topic.prefix=shop
        connector.class=io.debezium.connector.postgresql.PostgresConnector
        offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
        database.hostname=127.0.0.1
        database.port={port}
        database.user=ada
        database.dbname=postgres
        plugin.name=pgoutput
        skipped.operations=none
    """)
    messages.touch()
    command = ["java", "-cp", os.environ["DEBEZIUM_JARS"], "suites/Capture.java"]
    with subprocess.Popen([*command, settings, messages]) as engine:
        try:
            yield engine, messages
        finally:
            engine.kill()


def change(source, dice, fresh):
    table, row = dice.choice(list(TYPES)), dice.randrange(1, 400)
    statements = [
        f"UPDATE {table} SET n = n + 1 WHERE id = {row}",
        f"UPDATE {table} SET n = n + 1, price = NULL WHERE id = {row - row % 4}",
        f"UPDATE {table} SET note = 'short' WHERE id = {row}",
        f"UPDATE {table} SET id = {fresh} WHERE id = {row - row % 4}",
        f"DELETE FROM {table} WHERE id = {row}",
        f"INSERT INTO {table} {ROWS.format(fresh, fresh)}",
    ]
    source.execute(dice.choice(statements))


def theirs(source, table):
    columns = COLUMNS.replace("picture", "replace(encode(picture, 'base64'), chr(10), '')")
    rows = source.execute(f"SELECT {columns} FROM {table} ORDER BY id")
    return [(*row[:3], row[3].isoformat(), *row[4:]) for row in rows]


def ours(store, entity_type):
    def plain(key, n, price, day, at, labels, note, document, picture):
        at, document = datetime.fromisoformat(at).astimezone(UTC), json.loads(document)
        price, labels = price and Decimal(price), json.loads(labels)
        return key, n, price, day, at, labels, note, document, picture

    return [plain(*row) for row in store.rows(f"SELECT {COLUMNS} FROM {entity_type} ORDER BY id")]


def test_two_schemas_long_values_and_writes_during_the_snapshot(store, source, tmp_path):
    dice, fresh = random.Random(1), itertools.count(1000)
    with capturing(tmp_path, source.info.port) as (engine, messages):
        # The writes begin before the engine has started, and end after its snapshot.
        while b'"snapshot":"last"' not in messages.read_bytes():
            assert engine.poll() is None
            change(source, dice, next(fresh))
            time.sleep(0.03)
        source.execute("TRUNCATE us.drafts")
        for _ in range(200):
            change(source, dice, next(fresh))
        source.execute(f"INSERT INTO us.drafts {ROWS.format(1, 1)}")
        source.execute("UPDATE us.drafts SET note = 'the end' WHERE id = 1")
        eventually(lambda: b"the end" in messages.read_bytes()[-100_000:], True)

    changes = [json.loads(line) for line in messages.read_text().splitlines() if line != "null"]
    stamps = [(it["payload"]["op"] == "r", it["payload"]["source"]["ts_us"]) for it in changes]
    snapshot_end = max(it["payload"]["ts_us"] for it in changes if it["payload"]["op"] == "r")
    assert any(stamp < snapshot_end for is_snapshot, stamp in stamps if not is_snapshot)
    assert "__debezium_unavailable_value" in messages.read_text()

    store.run("import", messages)
    for table, entity_type in TYPES.items():
        assert ours(store, entity_type) == theirs(source, table), table
    assert sum(totals["appended"] for totals in store.run("import", messages)) == 0
