"""A sink to RocksDB, read by RocksDB's own `ldb` and by `rocksdict`."""

import json
import random
import subprocess
import sys
import time
from decimal import Decimal

import pytest

from servers import reprise_server
from waiting import eventually

MAPPING = ["--entity-type", "orders", "--entity-id", "order", "--time", "at"]


def load(store, step, count=300):
    chance = random.Random(step)
    rows = [
        f'{1_710_460_800 + step},Ö{chance.randrange(900)},{chance.randrange(9999) / 100},"a""{step}"'
        for _ in range(count)
    ]
    text = "\n".join(["at,order,amount,note", *rows])
    store.run("import", "-", *MAPPING, stdin=text)


def scanned(folder):
    """Gives the stored version, and the rows by their keys."""
    command = ["ldb", f"--db={folder}", "--try_load_options=false", "scan", "--hex"]
    lines = subprocess.check_output(command, text=True).splitlines()
    pairs = dict([bytes.fromhex(it[2:]).decode() for it in line.split(" : ")] for line in lines)
    rows = {
        tuple(json.loads(key)): json.loads(value, parse_float=Decimal)
        for key, value in pairs.items()
        if key.startswith("[")
    }
    return int(pairs.get("_version", 0)), rows


@pytest.mark.parametrize("table", ["orders", "large"])
def test_after_each_kill_it_equals_the_table_at_its_version(store, tmp_path, table):
    load(store, 0)
    view = "SELECT entity_id, amount, note FROM orders WHERE amount > 50"
    store.run("sql", f"CREATE MATERIALIZED VIEW large AS {view}")
    folder, chance, versions = tmp_path / "rocks", random.Random(1), set()
    sync = ["sync", table, "--to", f"rocksdb://{folder}", "--key", "entity_id"]
    store.run(*sync, "--no-follow")
    for step in range(1, 25):
        with store.running(*sync):
            load(store, step)
            time.sleep(chance.uniform(0, 0.5))
        version, rows = scanned(folder)
        expected = store.run("sql", f"SELECT * FROM {table} VERSION AS OF {version}")
        assert rows == {(row["entity_id"],): row for row in expected}
        versions.add(version)
    assert len(versions) > 3

    (entity,), row = next(iter(rows.items()))
    printed = subprocess.check_output([sys.executable, "examples/rocksdb/read.py", folder, entity])
    assert json.loads(printed.splitlines()[1], parse_float=Decimal) == row
    store.run("erase", "--entity", f"orders/{entity}", "--yes")
    store.run(*sync, "--no-follow")
    assert (entity,) not in scanned(folder)[1]


def test_an_erased_row_leaves_no_bytes(store, tmp_path):
    store.run("import", "-", *MAPPING, stdin="at,order\n2024-03-15,zq-hush\n2024-03-15,kept")
    folder = tmp_path / "rocks"
    for is_there in [True, False]:
        store.run("sync", "orders", "--to", f"rocksdb://{folder}", "--no-follow")
        assert any(b"zq-hush" in file.read_bytes() for file in folder.iterdir()) == is_there
        if is_there:
            store.run("erase", "--entity", "orders/zq-hush", "--yes")


def test_what_is_not_its_own_or_has_no_key_is_refused(store, tmp_path):
    load(store, 0)

    def sync(name, folder, *flags):
        return [
            "sync",
            "orders",
            "--name",
            name,
            "--to",
            f"rocksdb://{folder}",
            "--no-follow",
            *flags,
        ]

    store.run(*sync("first", tmp_path / "rocks"))
    assert "belongs to" in store.fail(*sync("second", tmp_path / "rocks"))
    assert "no RocksDB database" in store.fail(*sync("third", store.folder))
    assert "whole path" in store.fail(*sync("fourth", "rocks"))
    assert "same key" in store.fail(*sync("fifth", tmp_path / "other", "--key", "note"))


def test_a_server_writes_only_where_it_is_allowed(store, tmp_path):
    load(store, 0)
    for name in ["allowed", "other"]:
        store.run("sql", f"CREATE SINK {name} FROM orders INTO 'rocksdb://{tmp_path}/{name}'")
    with reprise_server(store.folder, "--allow-target", f"file://{tmp_path}/allowed"):
        errors = "SELECT error FROM system.connectors WHERE name = 'other'"
        eventually(lambda: "--allow-target" in str(store.rows(errors)), True)
        eventually(
            lambda: any(it.stat().st_size > 999 for it in tmp_path.glob("allowed/*.[ls][os][gt]")),
            True,
        )
    assert scanned(tmp_path / "allowed")[1] and not (tmp_path / "other").exists()
