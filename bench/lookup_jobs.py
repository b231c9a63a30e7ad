"""One entity's history and one event by id, through the server."""

import json
import statistics
import time
from collections.abc import Callable
from http.client import HTTPConnection

import workload
from measure import Rows, apart, duckdb, require_same
from servers import reprise_server
from store_jobs import Inputs

LOOKUPS = 200
OURS = "SELECT event_id, entity_id, status, amount FROM history.orders WHERE {} = '{}' ORDER BY 1"
THEIRS = "SELECT id, order_id, status, amount FROM {} WHERE {} = '{}' ORDER BY 1"

Timed = tuple[list[float], Rows]


def timed(ask: Callable[[str], Rows], queries: list[str]) -> Timed:
    milliseconds, rows = [], []
    for query in queries:
        started = time.perf_counter()
        rows += ask(query)
        milliseconds.append(1000 * (time.perf_counter() - started))
    return milliseconds, rows


def ask_duckdb(queries: list[str]) -> Timed:
    database = workload.connect()
    database.execute("SET parquet_metadata_cache = true")

    def ask(query: str) -> Rows:
        rows = database.execute(query).fetchall()
        return [[str(value or "") for value in row] for row in rows]

    return timed(ask, queries)


def ask_reprise(url: str, queries: list[str]) -> Timed:
    connection = HTTPConnection(url.removeprefix("http://"))

    def ask(query: str) -> Rows:
        connection.request("POST", "/v1/sql", query, {"Content-Type": "text/plain"})
        rows = json.load(connection.getresponse(), parse_float=str)["rows"]
        return [[str(value or "") for value in row] for row in rows]

    return timed(ask, queries)


def describe(milliseconds: list[float]) -> str:
    p99 = statistics.quantiles(milliseconds, n=100)[-1]
    return f"median {statistics.median(milliseconds):.2f} ms, p99 {p99:.1f} ms"


def lookups(inputs: Inputs) -> None:
    """200 orders' events and 200 events by id, from a new server, beside DuckDB on Parquet."""
    sample = f"SELECT order_id, id FROM {inputs.parquet} ORDER BY hash(id) LIMIT {LOOKUPS}"
    orders, events = zip(*duckdb(sample).rows, strict=True)
    jobs = {
        "one order's events": ("entity_id", "order_id", orders),
        "one event by id": ("event_id", "id", events),
    }
    for job, (our_column, their_column, ids) in jobs.items():
        with reprise_server(inputs.store) as served:
            ours, our_rows = ask_reprise(served.url, [OURS.format(our_column, id) for id in ids])
        queries = [THEIRS.format(inputs.parquet, their_column, id) for id in ids]
        theirs, their_rows = apart(ask_duckdb, queries)
        require_same(job, our_rows, their_rows)
        print(
            f"{job}: {describe(ours)}. DuckDB: {describe(theirs)}."
            f" Speed ratio {statistics.median(theirs) / statistics.median(ours):.1f}",
            flush=True,
        )
