"""The benchmark's input: a shop's order events, as a CSV file in the order they arrived.

Each order goes through five steps, about two minutes apart, and about 1,000 events happen in a
second. An event arrives up to 10 seconds late, one in a thousand up to 10 minutes, and one in a
hundred arrives a second time.
"""

import os
import shutil
from pathlib import Path

import duckdb

STATUSES = ["CREATED", "PAID", "PACKED", "SHIPPED", "DELIVERED"]

# An event's last sending arrives less than this many milliseconds after its serial number.
LONGEST_WAIT_MS = 4 * 120_000 + 100_000 + 600_000 + 30_000
SLICE_MS = 5_000_000


def connect() -> duckdb.DuckDBPyConnection:
    """A DuckDB that downloads nothing and prints nothing."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database


def events_between(first: int, end: int, seed: int = 1) -> str:
    """A query for the distinct events with these serial numbers, and for when they first arrive."""

    def draw(what: str, subject: str, size: int | str) -> str:
        return f"(hash('{what}', {subject}, {seed}) % {size}::UBIGINT)::BIGINT"

    longest_lag = f"if({draw('stuck', 'serial', 1000)} = 0, 600000, 10000)"
    return f"""(
        SELECT md5(concat('{seed}:', serial))::UUID AS id,
               'ORD-' || lpad(number::VARCHAR, 9, '0') AS order_id,
               list_extract({STATUSES}, step + 1) AS status,
               epoch_ms(1710460800000 + happened_ms) AS ts,
               {draw("customer", "number", 200000)} AS customer,
               'R' || lpad({draw("region", "number", 34)}::VARCHAR, 2, '0') AS region,
               if(step < 2, ((100 + {draw("cents", "number", 99900)}) * 0.01)::DECIMAL(10, 2), NULL)
                   AS amount,
               serial, happened_ms + {draw("lag", "serial", longest_lag)} AS arrived_ms,
               {draw("resent", "serial", 100)} = 0 AS resent
        FROM (SELECT range AS serial, serial // 5 AS number, serial % 5 AS step,
                     5 * number + 120000 * step + {draw("jitter", "serial", 100000)} AS happened_ms
              FROM range({first}, {end}))
    )"""


def write(path: Path, events: int, seed: int = 1) -> None:
    """Writes `events` distinct events, and about 1% more rows.

    They are sorted in slices of arrival time, so that memory does not grow with their number.
    """
    database, piece = connect(), path.with_suffix(".slice")
    with path.open("wb") as whole:
        for since in range(0, events + LONGEST_WAIT_MS, SLICE_MS):
            until = since + SLICE_MS
            candidates = events_between(max(since - LONGEST_WAIT_MS, 0), min(until, events), seed)
            database.sql(
                f"""
                SELECT id, order_id, status, strftime(ts, '%Y-%m-%d %H:%M:%S.%g') AS ts,
                       customer, region, amount
                FROM {candidates}, (VALUES (0), (30000)) AS sendings(resent_after_ms)
                WHERE (resent_after_ms = 0 OR resent)
                  AND arrived_ms + resent_after_ms BETWEEN {since} AND {until - 1}
                ORDER BY arrived_ms + resent_after_ms, serial
                """
            ).write_csv(str(piece), header=since == 0)
            with piece.open("rb") as rows:
                shutil.copyfileobj(rows, whole)
        # Otherwise the system would write it out during the first run.
        whole.flush()
        os.fsync(whole.fileno())
    piece.unlink()
