"""DuckDB's Iceberg extension reads the archive."""

from importlib.resources import files
from pathlib import Path

import duckdb


def test_the_table_folder_gives_the_events_and_the_current_rows(orders, current_orders_query):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ["avro", "iceberg"]:
        [extension] = Path(str(files(f"duckdb_extension_{name}"))).rglob("*.duckdb_extension")
        database.load_extension(str(extension))
    _, version, _ = orders.snapshots()[-1]
    table = str(orders.folder / "archive" / "table-0001")
    database.sql("FROM iceberg_scan(?)", params=[table]).to_table("archive")
    events = database.sql(
        "SELECT position, _version, event_id, entity_id, epoch_us(business_time),"
        " epoch_us(record_time) FROM archive ORDER BY position"
    )
    assert events.fetchall() == orders.events_at(version)
    assert database.sql(current_orders_query).fetchall() == orders.current_orders()
    total = "SELECT sum(amount) FROM {}"
    assert database.sql(total.format("archive")).fetchall() == orders.rows(
        total.format("history.orders")
    )
    log = database.sql("SELECT count(*) FROM iceberg_scan(?)", params=[f"{table}/log"])
    assert log.fetchall() == orders.rows("SELECT count(*) FROM events")
