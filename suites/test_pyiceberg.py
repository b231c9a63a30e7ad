"""pyiceberg reads the archive."""

from decimal import Decimal
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable


def events(scan):
    rows = scan.to_arrow().sort_by("position")
    plain = [rows[name] for name in ["position", "_version", "event_id", "entity_id"]]
    times = [rows[name].cast("int64") for name in ["business_time", "record_time"]]
    return list(zip(*(column.to_pylist() for column in plain + times), strict=True))


def newest_table(store):
    _, _, location = store.snapshots()[-1]
    return StaticTable.from_metadata(location)


def test_each_snapshot_has_the_history_of_its_version(orders):
    snapshots, newest = orders.snapshots(), newest_table(orders)
    assert [it.snapshot_id for it in newest.snapshots()] == [id for id, _, _ in snapshots]
    for snapshot, version, location in snapshots:
        for table in [newest, StaticTable.from_metadata(location)]:
            assert events(table.scan(snapshot_id=snapshot)) == orders.events_at(version)


def test_a_plain_sum_is_that_of_the_history_after_each_step(store):
    def load(rows, *flags):
        mapping = ["--entity-type", "orders", "--entity-id", "id", "--time", "at", "--id", "id"]
        text = "id,at,amount\n" + "".join(f"{id},2024-03-15,{amount}\n" for id, amount in rows)
        store.run("import", "-", *mapping, *flags, stdin=text)

    steps = [
        (lambda: load([(1, 7), (2, 8), (3, 100)]), "115"),
        (lambda: load([(1, 70)], "--on-conflict", "correct"), "178"),
        (lambda: load([(4, 0.125)]), "178.125"),
        (lambda: store.run("void", "orders", "2"), "170.125"),
        (lambda: load([(4, 0.25)], "--on-conflict", "correct"), "170.25"),
        (
            lambda: store.run("sql", "ALTER ENTITY orders SET (type.amount = 'decimal(9,3)')"),
            "170.25",
        ),
        (lambda: store.run("erase", "--entity", "orders/3", "--yes"), "70.25"),
        (lambda: load([(2, 9)], "--on-conflict", "correct"), "79.25"),
    ]
    for step, total in steps:
        step()
        store.run("maintain")
        amounts = newest_table(store).scan().to_arrow()["amount"].to_pylist()
        assert sum(amounts) == Decimal(total)
        assert store.rows("SELECT sum(amount) FROM history.orders") == [(Decimal(total),)]


def test_fields_and_tags_have_their_values_and_filters_find_them(orders):
    table = newest_table(orders)
    rows = {row["position"]: row for row in table.scan().to_arrow().to_pylist()}
    current = orders.rows("SELECT position, amount, note FROM history.orders ORDER BY position")
    assert len(current) == 4
    assert [(at, row["amount"], row["note"]) for at, row in sorted(rows.items())] == current
    assert rows[6]["tags"] == [("actor", "Ada")]
    for condition, positions in [
        ("entity_id = 'O3'", [6, 7]),
        ("position >= 7", [7]),
        ("business_time > '2024-03-15T11:30:00+00:00'", [7]),
    ]:
        assert [row[0] for row in events(table.scan(row_filter=condition))] == positions


def test_an_erasure_leaves_one_snapshot_without_the_events(orders):
    for entity, left in [("O1", 2), ("O2", 2), ("O3", 0)]:
        orders.run("erase", "--entity", f"orders/{entity}", "--yes")
        [(_, version, location)] = orders.snapshots()
        found = events(StaticTable.from_metadata(location).scan())
        assert found == orders.events_at(version) and len(found) == left


def test_the_catalog_finds_tables_by_name_and_changes_none(orders, catalog):
    with pytest.raises(exceptions.UnauthorizedError):
        load_catalog(uri=catalog)
    shop = load_catalog(uri=catalog, token="dummy")
    assert shop.list_namespaces() == [("archive",), ("log",)]
    assert shop.list_namespaces("archive") == []
    assert shop.list_tables("archive") == [("archive", "orders")]
    assert [shop.table_exists(f"archive.{name}") for name in ["orders", "carts"]] == [True, False]
    assert [shop.namespace_exists(name) for name in ["archive", "other"]] == [True, False]
    table = shop.load_table("archive.orders")
    for snapshot, version, _ in orders.snapshots():
        assert events(table.scan(snapshot_id=snapshot)) == orders.events_at(version)
    assert events(shop.load_table("log.orders").scan()) == orders.events_at(version, "events")
    with pytest.raises(exceptions.NoSuchTableError, match="no entity type"):
        shop.load_table("archive.carts")
    with pytest.raises(exceptions.NoSuchNamespaceError):
        shop.list_tables("other")
    with pytest.raises(NotImplementedError):
        shop.drop_table("archive.orders")
    with pytest.raises(HTTPError, match="405"):
        url = f"{catalog}/v1/namespaces/archive/tables/orders"
        urlopen(Request(url, method="DELETE", headers={"Authorization": "Bearer dummy"}))
