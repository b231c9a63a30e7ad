"""Views and a real Flink give the same windows for phones on a mobile network.

Flink also reads the archive.
"""

import csv
import gzip
import os
import subprocess
from pathlib import Path

import pytest

import flink

PHONES = Path(os.environ["REPRISE_PUBLIC_DATA"]) / "umts-d1.csv.gz"
DEVICE, TIME = "S.Device.ID", "S.Client.Detection.Time"
SECOND = "INTERVAL '1' SECOND"


@pytest.fixture
def both(store, tmp_path):
    """Counts by window and device, from a view and from Flink."""
    flags = f"--entity-id {DEVICE} --time {TIME} --record-time S.Message.received.time.ms --null NA"
    store.run("import", PHONES, "--entity-type", "phones", *flags.split())
    with gzip.open(PHONES, "rt") as lines:
        rows = [f"{row[DEVICE]},{row[TIME]}\n" for row in csv.DictReader(lines, delimiter=";")]
    (tmp_path / "phones.csv").write_text("".join(rows))

    def run(windows, delay_ms, keys="window_start, window_end, entity_id"):
        def query(table, time, millis):
            columns = [millis(key) if key.startswith("window") else key for key in keys.split(", ")]
            source = windows.format(f"TABLE {table}", f"DESCRIPTOR({time})")
            return f"SELECT {', '.join(columns)}, count(*) FROM TABLE({source}) GROUP BY {keys}"

        ours = query(
            "history.phones", "business_time", lambda key: f"arrow_cast({key}, 'Int64') / 1000"
        )
        store.run(
            "sql", f"CREATE MATERIALIZED VIEW v WITH (watermark_delay = '{delay_ms}ms') AS {ours}"
        )
        theirs = query(
            "events",
            "rowtime",
            lambda key: (
                f"UNIX_TIMESTAMP(CAST({key} AS STRING)) * 1000"
                f" + CAST(DATE_FORMAT({key}, 'SSS') AS INT)"
            ),
        )
        columns = "entity_id STRING, millis BIGINT"
        command = flink.command(tmp_path, tmp_path / "phones.csv", columns, theirs, delay_ms)
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        view = sorted(",".join(map(str, row)) for row in store.rows("SELECT * FROM v"))
        assert view == sorted(printed.splitlines()[1:])
        [(late,)] = store.rows("SELECT count(*) FROM late_events('v')")
        return len(view), late

    return run


def test_tumbling_windows(both):
    assert both(f"TUMBLE({{}}, {{}}, {SECOND})", 200, "window_start, window_end") == (614, 21)


@pytest.mark.parametrize("function", ["HOP", "CUMULATE"])
def test_windows_that_overlap(both, function):
    windows, late = both(f"{function}({{}}, {{}}, {SECOND}, INTERVAL '5' SECOND)", 200)
    assert (windows > 4000, late) == (True, 21)


def test_sessions_by_device(both):
    sessions, late = both(f"SESSION({{}} PARTITION BY entity_id, {{}}, {SECOND})", 60_000)
    assert (sessions >= 8, late) == (True, 0)


@pytest.mark.parametrize("orders", ["moved"], indirect=True)
def test_the_catalog_finds_a_table_by_name(orders, catalog, tmp_path):
    declare = f"""CREATE CATALOG shop WITH ('type' = 'iceberg', 'catalog-type' = 'rest',
        'uri' = '{catalog}', 'token' = 'dummy', 'default-database' = 'archive')"""
    query = "SELECT `position`, _version, event_id, entity_id FROM shop.archive.orders"
    command = [*flink.launcher(tmp_path, os.environ["ICEBERG_FLINK_JARS"]), declare, query]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    events = orders.events_at(orders.snapshots()[-1][1])
    assert sorted(printed.splitlines()[1:]) == [",".join(map(str, row[:4])) for row in events]
