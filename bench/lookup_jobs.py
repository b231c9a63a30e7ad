"""One entity's history and one event by id, through the server."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPConnection

import psycopg

from measure import Rows, duckdb, require_same
from servers import free_port, postgres_command, reprise_server, running
from store_jobs import Inputs

LOOKUPS = 1000
QUERY = "SELECT event_id, entity_id, status, amount FROM history.orders WHERE {} = %s ORDER BY 1"

Timed = tuple[list[float], Rows]


def timed(ask: Callable[[str], Rows], ids: Sequence[str]) -> Timed:
    milliseconds, rows = [], []
    for id in ids:
        started = time.perf_counter()
        rows += ask(id)
        milliseconds.append(1000 * (time.perf_counter() - started))
    return milliseconds, rows


def ask_postgres(url: str, query: str, ids: Sequence[str]) -> Timed:
    """The statement is prepared once. Reprise's PostgreSQL port takes the same."""
    with psycopg.connect(url, autocommit=True) as connection:

        def ask(id: str) -> Rows:
            rows = connection.execute(query.encode(), [id], prepare=True).fetchall()
            return [[str(value or "") for value in row] for row in rows]

        return timed(ask, ids)


@contextmanager
def postgres_with(inputs: Inputs) -> Iterator[str]:
    """Gives the URL of a PostgreSQL that has the workload, with an index on both kinds of id."""
    port, rows = free_port(), inputs.folder / "distinct.csv"
    columns = "id, order_id, status, ts, customer, region, amount"
    duckdb(f"COPY (SELECT {columns} FROM {inputs.parquet}) TO '{rows}' (HEADER false)")
    command = postgres_command(inputs.empty_store("postgres"), port)
    for setting in ["shared_buffers=4GB", "maintenance_work_mem=1GB", "fsync=off"]:
        command += ["-c", setting]
    url = f"postgresql://ada@127.0.0.1:{port}/postgres"
    with running(command, port, inputs.folder / "postgres.log"):
        while subprocess.run(["pg_isready", "-q", "-d", url], check=False).returncode:
            time.sleep(0.1)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(
                f"""
                CREATE SCHEMA history;
                CREATE UNLOGGED TABLE history.orders (event_id text COLLATE "C",
                    entity_id text COLLATE "C", status text, business_time timestamp,
                    customer bigint, region text, amount numeric(10, 2));
                COPY history.orders FROM '{rows}' (FORMAT csv, FREEZE);
                CREATE INDEX ON history.orders (entity_id);
                CREATE INDEX ON history.orders (event_id);
                ANALYZE history.orders
            """.encode()
            )
        yield url


def ask_history(url: str, ids: Sequence[str]) -> Timed:
    connection = HTTPConnection(url.removeprefix("http://"))

    def ask(id: str) -> Rows:
        connection.request("GET", f"/v1/entities/orders/{id}/history")
        events = json.load(connection.getresponse())
        return sorted([event["event_id"], id, event["payload"]["status"]] for event in events)

    return timed(ask, ids)


def describe(milliseconds: list[float]) -> str:
    p99 = statistics.quantiles(milliseconds, n=100)[-1]
    return f"median {statistics.median(milliseconds):.2f} ms, p99 {p99:.1f} ms"


def report(job: str, ours: Timed, theirs: Timed) -> None:
    width = len(ours[1][0])
    require_same(job, ours[1], [row[:width] for row in theirs[1]])
    ratio = statistics.median(theirs[0]) / statistics.median(ours[0])
    print(f"{job}: {describe(ours[0])}. PostgreSQL: {describe(theirs[0])}. Speed ratio {ratio:.2f}")


def lookups(inputs: Inputs) -> None:
    """One order's events and one event by id, through the server, beside PostgreSQL."""
    sample = f"SELECT order_id, id FROM {inputs.parquet} ORDER BY hash(id) LIMIT {LOOKUPS}"
    orders, events = zip(*duckdb(sample).rows, strict=True)
    with (
        postgres_with(inputs) as postgres,
        reprise_server(inputs.store, "--postgres", "0") as served,
    ):
        for job, column, ids in [
            ("one event", "event_id", events),
            ("one order", "entity_id", orders),
        ]:
            theirs = ask_postgres(postgres, QUERY.format(column), ids)
            ours = ask_postgres(served.postgres_url, QUERY.format(column), ids)
            report(f"{job}, by SQL", ours, theirs)
        report("one order, by its route", ask_history(served.url, orders), theirs)
