"""The same work through each interface, in small and in large pieces."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import psycopg
from replay.v1.order_pb2 import OrderStatusChanged
from reprise import Client, new_event

import measure
from append_jobs import Load, require_stored
from servers import reprise_server
from store_jobs import MAPPING, Inputs

SECONDS = 3
GO_CLIENT = Path(__file__).parents[1] / "clients" / "go"


def repeated(send: Callable[[], object], batch: int) -> int:
    end, events = time.monotonic() + SECONDS, 0
    while time.monotonic() < end:
        send()
        events += batch
    return events


def post(connection: HTTPConnection, path: str, body: str) -> bytes:
    connection.request("POST", path, body)
    response = connection.getresponse()
    if response.status != 200:
        raise SystemExit(response.read().decode())
    return response.read()


def by_http(url: str, batch: int) -> float:
    connection = HTTPConnection(url.removeprefix("http://"))
    event = {"entity_type": "orders", "business_time": "2024-03-15T10:00:00Z"}
    events = [event | {"entity_id": f"ORD-{n}", "payload": {"amount": n}} for n in range(batch)]
    return repeated(partial(post, connection, "/v1/events", json.dumps(events)), batch)


def by_python(url: str, batch: int) -> float:
    client, at = Client(url), datetime(2024, 3, 15, 10, tzinfo=UTC)
    change = OrderStatusChanged(old_status="PENDING", new_status="PAID")

    def send() -> None:
        client.append(new_event("orders", f"ORD-{n}", at, change) for n in range(batch))

    return repeated(send, batch)


def by_go(url: str, batch: int) -> float:
    command = ["go", "-C", str(GO_CLIENT), "run", "./internal/load", url, str(batch), str(SECONDS)]
    return int(subprocess.check_output(command))


def by_rust(target: str, batch: int) -> float:
    return Load(1, batch, "unary", SECONDS).run(target).events


def appends(inputs: Inputs) -> None:
    senders = {"gRPC": by_rust, "HTTP": by_http, "Go": by_go, "Python": by_python}
    for batch in [1, 500]:
        store = inputs.empty_store("interfaces")
        events = {"library": by_rust(str(store), batch)}
        with reprise_server(store) as served:
            events |= {name: send(served.url, batch) for name, send in senders.items()}
        require_stored(store, sum(events.values()))
        rates = ", ".join(f"{name} {count / SECONDS:,.0f}" for name, count in events.items())
        print(f"events a second from one client, {batch} at a time: {rates}", flush=True)


def imports(inputs: Inputs) -> None:
    for events in [1000, inputs.events // 10]:
        file = inputs.workload(events)
        direct = measure.reprise(inputs.empty_store("interfaces"), "import", file, *MAPPING)
        with reprise_server(inputs.empty_store("interfaces")) as served:
            sent = measure.reprise(served.url, "import", file, *MAPPING)
        measure.require_same("import", sent.rows, direct.rows)
        print(
            f"import of {events:,} events: command {direct.seconds:.3f} s,"
            f" command through a server {sent.seconds:.3f} s"
        )


def reads(inputs: Inputs) -> None:
    columns = "event_id, entity_id, business_time, status, amount"
    with (
        reprise_server(inputs.store, "--postgres", "0") as served,
        psycopg.connect(served.postgres_url, autocommit=True) as postgres,
    ):
        http = HTTPConnection(served.url.removeprefix("http://"))
        readers: dict[str, Callable[[str], int]] = {
            "command": lambda sql: len(measure.reprise(inputs.store, "sql", sql).rows),
            "command through a server": lambda sql: len(
                measure.reprise(served.url, "sql", sql).rows
            ),
            "HTTP": lambda sql: len(json.loads(post(http, "/v1/sql", sql))["rows"]),
            "PostgreSQL port": lambda sql: len(postgres.execute(sql.encode()).fetchall()),
        }
        for rows in [10, inputs.events // 10]:
            query, times = f"SELECT {columns} FROM history.orders WHERE position <= {rows}", []
            for name, read in readers.items():
                seconds = []
                for _ in range(inputs.repeats):
                    started = time.perf_counter()
                    measure.require_same(name, [[str(read(query))]], [[str(rows)]])
                    seconds.append(time.perf_counter() - started)
                times.append(f"{name} {statistics.median(seconds):.3f} s")
            print(f"reading {rows:,} rows: {', '.join(times)}", flush=True)


def interfaces(inputs: Inputs) -> None:
    """Appends, imports and reads through the library, the command, each port and each client."""
    appends(inputs)
    imports(inputs)
    reads(inputs)
