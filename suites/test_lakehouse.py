"""Tables that delta-rs and pyiceberg write give their writers' answers at every version."""

import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import DecimalType, LongType, StringType

from conftest import Store
from external_rows import assert_same, declare, moment
from iceberg_files import commit, create, with_id, write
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


def test_iceberg_finds_columns_and_members_by_their_ids(store: Store, tmp_path: Path) -> None:
    price = pa.struct({"net": pa.int32(), "tax": pa.int32()})
    lines = {"lines": pa.list_(price), "by_sku": pa.map_(pa.string(), price)}
    schema = pa.schema({"id": pa.int32(), "a": pa.int32(), "b": pa.int32(), "price": price} | lines)
    one = {"net": 100, "tax": 19}
    row = {"id": 1, "a": 2, "b": 3, "price": one, "lines": [one, None], "by_sku": {"x": one}}
    table = create(tmp_path, schema)
    table.append(pa.Table.from_pylist([row, {"id": 2}], schema))
    declare(store, "ICEBERG", table.location())
    for step in [
        lambda change: change.rename_column("a", "c").move_first("b"),
        lambda change: change.rename_column("b", "a"),
        lambda change: change.delete_column("c"),
        lambda change: change.add_column("c", LongType()),
        lambda change: change.rename_column("price.tax", "vat").delete_column("price.net"),
        lambda change: change.add_column(("price", "net"), StringType()),
        lambda change: change.move_first("lines.element.tax"),
        lambda change: change.update_column("lines.element.net", LongType()),
        lambda change: change.delete_column("by_sku.value.net"),
        lambda change: change.add_column(("by_sku", "value", "fee"), DecimalType(9, 2)),
    ]:
        with table.update_schema() as change:
            step(change)
        assert_same(store, "", rows(table.scan().to_arrow()))


def test_iceberg_reads_plain_files_by_name_mapping_and_partition(
    store: Store, tmp_path: Path
) -> None:
    table = create(tmp_path, SCHEMA)
    table.update_spec().add_identity("Region").add_identity("day").commit()
    mapping = {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()}
    table.transaction().set_properties(mapping).commit_transaction()
    for number in range(3):
        order = orders(number)
        partition = (order["Region"][0].as_py(), order["day"][0].value)
        backwards = order.drop_columns(["Region", "day"]).column_names[::-1]
        commit(table, write(table, order.select(backwards), partition))
    table.update_schema().rename_column("buyer.age", "years").commit()
    expected = rows(orders(0, 1, 2))
    expected[1]["buyer"] = {"name": "Zoë", "years": 1}
    declare(store, "ICEBERG", table.location())
    assert_same(store, "", expected)


def test_iceberg_position_deletes(store: Store, tmp_path: Path) -> None:
    schema = pa.schema([with_id("id", pa.int64(), 1)])
    table = create(tmp_path, schema)
    files = [write(table, pa.table([range(first, first + 30)], schema=schema)) for first in (0, 30)]
    commit(table, *files)
    declare(store, "ICEBERG", table.location())
    for positions in [[0, 7], [6, 7, 8, 29], range(30)]:
        pairs = [(file.file_path, row) for file in files for row in positions][:40]
        deletes = pa.table(list(zip(*sorted(pairs), strict=True)), names=["file_path", "pos"])
        commit(table, write(table, deletes, content=DataFileContent.POSITION_DELETES))
        assert_same(store, "", rows(table.scan().to_arrow()))
    assert store.rows("SELECT count(*) FROM t") == [(19,)]


def test_iceberg_upserts_by_equality_deletes(store: Store, tmp_path: Path) -> None:
    """pyiceberg cannot read these, so a dictionary keeps the newest row of each key."""
    buyer = pa.struct([with_id("name", pa.string(), 4)])
    fields = [with_id("id", pa.int64(), 1), with_id("shop", pa.int32(), 2)]
    schema = pa.schema([*fields, with_id("buyer", buyer, 3)])
    table = create(tmp_path, schema)
    table.update_spec().add_identity("shop").commit()
    declare(store, "ICEBERG", table.location())

    def delete(keys: pa.Table, ids: list[int], *partition: int) -> Any:
        equality = DataFileContent.EQUALITY_DELETES
        return write(table, keys, partition, content=equality, equality_ids=ids)

    dice = random.Random(1)
    newest = {}
    for number in range(12):
        shop = dice.choice([1, 2])
        names = dice.sample([None, "", "a", "b", "c", "d"], 3)
        added = [
            {"id": 3 * number + n, "shop": shop, "buyer": None if it is None else {"name": it}}
            for n, it in enumerate(names)
        ]
        newest |= {(shop, name): row for name, row in zip(names, added, strict=True)}
        data = pa.Table.from_pylist(added, schema)
        commit(table, write(table, data, (shop,)), delete(data.select(["buyer"]), [4], shop))
        assert_same(store, "", list(newest.values()))
        if number == 5:
            table.update_schema().update_column("shop", LongType()).commit()

    # A delete without a partition holds in all of them, and a dropped key still deletes.
    table.update_spec().remove_field("shop").commit()
    commit(table, delete(pa.table([[33, 34]], schema=pa.schema(fields[:1])), [1]))
    table.update_schema().delete_column("buyer").delete_column("shop").commit()
    left = [{"id": row["id"]} for row in newest.values() if row["id"] not in (33, 34)]
    assert_same(store, "", left)


def add_in_version_3(table: Table, column: dict[str, Any]) -> None:
    """pyiceberg does not write this version yet."""
    path = Path(table.metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text()) | {"format-version": 3, "next-row-id": 0}
    metadata["schemas"][-1]["fields"].append({"id": 50, "name": "x", "required": False} | column)
    path.write_text(json.dumps(metadata | {"last-column-id": 60}))


POINT = [{"id": 51, "name": "y", "type": "int", "required": False, "initial-default": 3}]


@pytest.mark.parametrize(
    "of_type, default, shown",
    [
        ("long", 4, 4),
        ("unknown", None, None),
        ("geometry(srid:4326)", None, None),
        ("decimal(9, 2)", "1.50", Decimal("1.50")),
        ("date", "2024-02-29", "2024-02-29"),
        ("timestamptz", "2024-03-15T10:00:00+00:00", "2024-03-15T10:00:00Z"),
        ({"type": "struct", "fields": POINT}, {}, {"y": 3}),
    ],
)
def test_iceberg_gives_older_rows_the_initial_default(
    store: Store, tmp_path: Path, of_type: Any, default: Any, shown: Any
) -> None:
    table = create(tmp_path, SCHEMA)
    table.append(orders(1, 2))
    add_in_version_3(table, {"type": of_type, "initial-default": default})
    declare(store, "ICEBERG", table.location())
    assert store.rows("SELECT x FROM t") == [(shown,), (shown,)]


@pytest.mark.parametrize(
    "file, column, cause",
    [
        ({"file_format": FileFormat.ORC}, {"type": "int"}, "the format orc"),
        ({"key_metadata": b"key"}, {"type": "int"}, "encryption"),
        ({}, {"type": "variant"}, "the type variant"),
        ({}, {"type": "int", "required": True}, "lacks the field x"),
    ],
)
def test_what_cannot_be_read_in_an_iceberg_table_is_an_error(
    store: Store, tmp_path: Path, file: dict[str, Any], column: dict[str, Any], cause: str
) -> None:
    schema = pa.schema([with_id("id", pa.int64(), 1)])
    table = create(tmp_path, schema)
    declare(store, "ICEBERG", table.location())
    commit(table, write(table, pa.table([[1]], schema=schema), **file))
    add_in_version_3(table, column)
    assert cause in store.fail("sql", "SELECT * FROM t")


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
