"""The benchmark's input: a shop's order events, as a CSV file in the order they arrived.

Each order goes through five steps, about two minutes apart, and about 1,000 events happen in a
second. An event arrives up to 10 seconds late, one in a thousand up to 10 minutes, and one in a
hundred arrives a second time.
"""

from pathlib import Path

import duckdb

STATUSES = ["CREATED", "PAID", "PACKED", "SHIPPED", "DELIVERED"]


def connect() -> duckdb.DuckDBPyConnection:
    """A DuckDB that downloads nothing and prints nothing."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database


def write(path: Path, events: int, seed: int = 1) -> None:
    """Writes `events` distinct events, and about 1% more rows."""
    database = connect()
    database.execute(
        f"CREATE MACRO draw(what, subject, size) AS (hash(what, subject, {seed}) % size)::BIGINT"
    )
    database.execute(
        f"""
        CREATE VIEW happenings AS
        SELECT step, number, serial, happened_ms,
               happened_ms + draw('lag', serial, if(draw('stuck', serial, 1000) = 0, 600000, 10000))
                   AS arrived_ms
        FROM (SELECT range AS serial, serial // 5 AS number, serial % 5 AS step,
                     5 * number + 120000 * step + draw('jitter', serial, 100000) AS happened_ms
              FROM range({events}))
        """
    )
    database.sql(
        f"""
        SELECT md5(concat('{seed}:', serial))::UUID AS id,
               'ORD-' || lpad(number::VARCHAR, 9, '0') AS order_id,
               list_extract({STATUSES}, step + 1) AS status,
               strftime(epoch_ms(1710460800000 + happened_ms), '%Y-%m-%d %H:%M:%S.%g') AS ts,
               draw('customer', number, 200000) AS customer,
               'R' || lpad(draw('region', number, 34)::VARCHAR, 2, '0') AS region,
               if(step < 2, ((100 + draw('cents', number, 99900)) * 0.01)::DECIMAL(10, 2), NULL)
                   AS amount
        FROM happenings, (VALUES (0), (30000)) AS sendings(resent_after_ms)
        WHERE resent_after_ms = 0 OR draw('resent', serial, 100) = 0
        ORDER BY arrived_ms + resent_after_ms, serial
        """
    ).write_csv(str(path))
