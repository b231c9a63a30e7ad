"""Tables that delta-rs and pyiceberg write give their writers' answers at every version."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType, StringType

from conftest import Store
from external_rows import assert_same, declare, moment
from servers import reprise_server

SCHEMA = pa.schema(
    {
        "id": pa.int32(),
        "Region": pa.string(),
        "day": pa.date32(),
        "at": pa.timestamp("us", "UTC"),
        "total": pa.decimal128(20, 2),
        "weight": pa.float64(),
        "skus": pa.list_(pa.string()),
        "buyer": pa.struct({"name": pa.string(), "age": pa.int64()}),
        "labels": pa.map_(pa.string(), pa.string()),
    }
)


def orders(*numbers):
    rows = [
        {
            "id": n,
            "Region": ["华东", "a b/c=50%", None][n % 3],
            "day": date(2024, 2, 28 + n % 2),
            "at": datetime([2, 2024, 9998][n % 3], 3, 15, 10, 0, 0, n, UTC),
            "total": Decimal(f"12345678901234567{n % 10}.25"),
            "weight": n / 8,
            "skus": [["a", None], [], None][n % 3],
            "buyer": {"name": "Zoë", "age": n} if n % 2 else None,
            "labels": {"gift": "yes"} if n % 2 else None,
        }
        for n in numbers
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def rows(table):
    return table.to_pylist(maps_as_pydicts="strict")


@pytest.mark.filterwarnings("ignore:The pyarrow engine")
@pytest.mark.parametrize("partitions", [None, ["Region", "day"]])
def test_delta(store, tmp_path, partitions):
    path, seen = tmp_path / "a table", {}
    write_deltalake(path, orders(*range(12)), partition_by=partitions)
    declare(store, "DELTA", path)
    wider = orders(20, 21).append_column("note", pa.array(["new", None]))
    for step in [
        lambda _: None,
        lambda _: write_deltalake(path, orders(12, 13), mode="append"),
        lambda table: table.update({"weight": "weight + 1"}, predicate="id % 4 = 0"),
        lambda table: (table.delete("id IN (1, 5, 12)"), table.create_checkpoint()),
        lambda _: write_deltalake(path, wider, mode="append", schema_mode="merge"),
        lambda table: table.optimize.compact(),
        lambda table: table.restore(2),
        lambda table: table.delete(),
    ]:
        step(DeltaTable(path))
        table = DeltaTable(path)
        theirs = rows(table.to_pyarrow_table())
        seen |= {f"VERSION AS OF {table.version()}": theirs, moment(): theirs}
        assert_same(store, "", theirs)
    for clauses, theirs in seen.items():
        assert_same(store, clauses, theirs)

    for old in sorted(path.glob("_delta_log/*.json"))[:3]:
        old.unlink()
    assert_same(store, "VERSION AS OF 4", seen["VERSION AS OF 4"])
    assert "no longer has" in store.fail("sql", "SELECT * FROM t VERSION AS OF 2")
    assert "The newest is" in store.fail("sql", "SELECT * FROM t VERSION AS OF 99")
    assert "as early as" in store.fail("sql", "SELECT * FROM t TIMESTAMP AS OF '2020-01-01'")
    next(path.rglob("part-*.parquet")).write_bytes(b"PAR1")
    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "no such file" in store.fail("sql", "SELECT * FROM t VERSION AS OF 4")


@pytest.mark.parametrize(
    "action, cause",
    [
        (
            {"protocol": {"minReaderVersion": 3, "readerFeatures": ["teleport"]}},
            "feature 'teleport'",
        ),
        ({"protocol": {"minReaderVersion": 4}}, "reader version 4"),
        ({"add": {"path": "file:///elsewhere/a.parquet", "size": 9}}, "outside its folder"),
        ({"add": {"path": "../a.parquet", "size": 9}}, "`..`"),
        ({"add": {}}, "1.json cannot be read"),
    ],
)
def test_what_cannot_be_read_in_a_delta_log_is_an_error(store, tmp_path, action, cause):
    write_deltalake(tmp_path / "table", orders(1))
    declare(store, "DELTA", tmp_path / "table")
    (tmp_path / "table" / "_delta_log" / f"{1:020}.json").write_text(json.dumps(action))
    assert cause in store.fail("sql", "SELECT * FROM t")
    assert store.rows("SELECT id FROM t VERSION AS OF 0") == [(1,)]


@pytest.mark.filterwarnings("ignore:Delete operation")
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_iceberg(store, tmp_path, is_partitioned):
    catalog = SqlCatalog("lake", uri="sqlite://", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("shop")
    table, seen = catalog.create_table("shop.orders", SCHEMA), {}
    if is_partitioned:
        table.update_spec().add_identity("Region").add_identity("day").commit()
    declare(store, "ICEBERG", table.location())
    for step in [
        lambda: None,
        lambda: table.append(orders(*range(12))),
        lambda: (
            table.manage_snapshots()
            .create_tag(table.current_snapshot().snapshot_id, "first")
            .commit()
        ),
        lambda: table.overwrite(orders(30, 31), "id < 3"),
        lambda: table.delete("id IN (5, 30)"),
        lambda: table.update_spec().add_field("id", BucketTransform(2)).commit(),
        lambda: table.append(orders(40, 41)),
    ]:
        step()
        theirs = rows(table.scan().to_arrow())
        assert_same(store, "", theirs)
        seen |= {moment(): theirs} if theirs else {}
    with table.update_schema() as change:
        change.rename_column("weight", "kilos").add_column("note", StringType())
        change.update_column("id", LongType()).delete_column("total")
    assert_same(store, "", rows(table.scan().to_arrow()))
    for id in [snapshot.snapshot_id for snapshot in table.snapshots()]:
        seen[f"VERSION AS OF {id}"] = rows(table.scan(snapshot_id=id).to_arrow())
    seen["VERSION AS OF 'first'"] = rows(orders(*range(12)))

    moved = (tmp_path / "shop" / "orders").rename(tmp_path / "moved")
    declare(store, "ICEBERG", moved / "metadata" / table.metadata_location.split("/")[-1])
    for clauses, theirs in seen.items():
        assert_same(store, clauses, theirs)
    assert "no snapshot" in store.fail("sql", "SELECT * FROM t VERSION AS OF 1")


def test_it_joins_with_ours_also_as_both_were_known_and_through_a_server(store, tmp_path):
    lake = tmp_path / "lake"
    write_deltalake(lake / "orders", orders(1, 2))
    mapping = ["--entity-type", "refunds", "--entity-id", "order", "--time", "at"]
    store.run("import", "-", *mapping, stdin="order,at,cents\n1,2024-03-16,5\n3,2024-03-16,7\n")
    moment()
    write_deltalake(lake / "orders", orders(3), mode="append")
    join = "SELECT id, cents FROM t JOIN refunds ON entity_id = CAST(id AS VARCHAR) ORDER BY id"
    with reprise_server(store.folder, "--allow-target", f"file://{lake}") as served:
        client = Store(served.url)
        outside = f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{lake}/..'"
        assert "--allow-target" in client.fail("sql", outside)
        declare(client, "DELTA", lake / "orders")
        assert client.rows(join) == [(1, 5), (3, 7)]
    assert store.run("sql", join, "--known-at", "1") == [{"id": 1, "cents": 5}]
