"""pyiceberg reads the archive."""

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


def test_each_snapshot_has_the_events_of_its_version(orders):
    snapshots = orders.snapshots()
    newest = StaticTable.from_metadata(snapshots[-1][1])
    assert [snapshot.snapshot_id for snapshot in newest.snapshots()] == [id for id, _ in snapshots]
    for version, location in snapshots:
        for table in [newest, StaticTable.from_metadata(location)]:
            assert events(table.scan(snapshot_id=version)) == orders.events_at(version)


def test_fields_and_tags_have_their_values_and_filters_find_them(orders):
    table = StaticTable.from_metadata(orders.snapshots()[-1][1])
    rows = {row["position"]: row for row in table.scan().to_arrow().to_pylist()}
    current = orders.rows("SELECT position, amount, note FROM history.orders")
    assert len(current) == 4
    for position, amount, note in current:
        row = rows[position]
        assert (row["amount"] or row["amount__decimal"], row["note"]) == (amount, note)
    assert rows[6]["tags"] == [("actor", "Ada")]
    for condition, positions in [
        ("entity_id = 'O3'", [6, 7]),
        ("position >= 7", [7]),
        ("business_time > '2024-03-15T11:30:00+00:00' AND _supersedes IS NULL", [2, 7]),
    ]:
        assert [row[0] for row in events(table.scan(row_filter=condition))] == positions


def test_an_erasure_leaves_one_snapshot_without_the_events(orders):
    for entity, left in [("O1", 4), ("O2", 2), ("O3", 0)]:
        orders.run("erase", "--entity", f"orders/{entity}", "--yes")
        [(version, location)] = orders.snapshots()
        found = events(StaticTable.from_metadata(location).scan())
        assert found == orders.events_at(version) and len(found) == left


def test_the_catalog_finds_tables_by_name_and_changes_none(orders, catalog):
    with pytest.raises(exceptions.UnauthorizedError):
        load_catalog(uri=catalog)
    shop = load_catalog(uri=catalog, token="dummy")
    assert (shop.list_namespaces(), shop.list_namespaces("archive")) == ([("archive",)], [])
    assert shop.list_tables("archive") == [("archive", "orders")]
    assert [shop.table_exists(f"archive.{name}") for name in ["orders", "carts"]] == [True, False]
    assert [shop.namespace_exists(name) for name in ["archive", "other"]] == [True, False]
    table = shop.load_table("archive.orders")
    for version, _ in orders.snapshots():
        assert events(table.scan(snapshot_id=version)) == orders.events_at(version)
    with pytest.raises(exceptions.NoSuchTableError, match="no entity type"):
        shop.load_table("archive.carts")
    with pytest.raises(exceptions.NoSuchNamespaceError):
        shop.list_tables("other")
    with pytest.raises(NotImplementedError):
        shop.drop_table("archive.orders")
    with pytest.raises(HTTPError, match="405"):
        url = f"{catalog}/v1/namespaces/archive/tables/orders"
        urlopen(Request(url, method="DELETE", headers={"Authorization": "Bearer dummy"}))
