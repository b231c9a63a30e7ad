"""How the server holds up: under requests that are too large, and over time."""

import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.request import urlopen

import measure
from servers import Served, reprise_server
from store_jobs import Inputs

SOAK_MINUTES = 10


def resident_mb(served: Served) -> int:
    pages = Path(f"/proc/{served.process.pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGESIZE") >> 20


def post(served: Served, path: str, body: bytes, media_type: str) -> int:
    """Returns the status. The server may answer, and hang up, before the body is sent."""
    connection = HTTPConnection(served.url.removeprefix("http://"))
    try:
        connection.request("POST", path, body, {"Content-Type": media_type})
    except OSError:
        pass
    with connection.getresponse() as response:
        return response.status


def refusals(inputs: Inputs) -> None:
    """How quickly oversized and deeply nested requests are refused, and the memory afterwards."""
    event = b'{"entity_type":"o","entity_id":"1","business_time":"2024-03-15","payload":%b}'
    requests = {
        "a body of 200 MB": ("/v1/events", b" " * 200_000_000, "application/json"),
        "a payload of 30 MB": (
            "/v1/events",
            event % (b'"%b"' % (b"x" * 30_000_000)),
            "application/json",
        ),
        "5 million levels of JSON": (
            "/v1/events",
            event % (b"[" * 5_000_000 + b"]" * 5_000_000),
            "application/json",
        ),
        "15 million events in JSON": ("/v1/events", b"{}" * 15_000_000, "application/json"),
        "an event with 3 million keys": (
            "/v1/events",
            b'{%b"a":0}' % (b'"a":0,' * 3_000_000),
            "application/json",
        ),
        "15 million events in Protobuf": (
            "/v1/events",
            b"\x0a\x00" * 15_000_000,
            "application/x-protobuf",
        ),
        "15 million levels of Protobuf": (
            "/v1/events",
            b"\x7b" * 15_000_000,
            "application/x-protobuf",
        ),
        "500,000 levels of SQL": (
            "/v1/sql",
            b"SELECT " + b"(" * 500_000 + b"1" + b")" * 500_000,
            "text/plain",
        ),
    }
    with reprise_server(inputs.folder / "refusals") as served:
        for name, request in requests.items():
            slowest, memory = 0.0, []
            for _ in range(20):
                started = time.perf_counter()
                if not 400 <= (status := post(served, *request)) < 500:
                    raise SystemExit(f"{name}: status {status}")
                slowest = max(slowest, time.perf_counter() - started)
                memory.append(resident_mb(served))
            print(
                f"{name}: at most {slowest:.3f} s. Peak of the first 10 {max(memory[:10])} MB,"
                f" of the next 10 {max(memory[10:])} MB",
                flush=True,
            )


def soak(inputs: Inputs) -> None:
    """The most memory and files in ten minutes of appends, queries and subscriptions."""
    store, end = inputs.folder / "soak", time.monotonic() + 60 * SOAK_MINUTES
    appended = 0

    def call(path: str, body: str | None = None) -> bytes:
        with urlopen(served.url + path, body.encode() if body else None) as response:
            return bytes(response.read())

    def append() -> None:
        nonlocal appended
        numbers = range(appended, appended + 50)
        common = {"entity_type": "orders", "business_time": time.time_ns() // 1000}
        call(
            "/v1/events",
            json.dumps(
                [
                    {
                        **common,
                        "event_id": str(n),
                        "entity_id": str(n % 5000),
                        "payload": {"amount": n % 97},
                    }
                    for n in numbers
                ]
            ),
        )
        appended += 50

    def query() -> None:
        call("/v1/sql", "SELECT count(*), sum(amount) FROM orders")
        call("/v1/sql", "SELECT * FROM minutes")
        call("/v1/entities/orders/7/history")

    def subscribe() -> None:
        measure.process(
            [
                os.environ["REPRISE"],
                "tail",
                "--consumer",
                "soak",
                "--no-follow",
                "--store",
                served.url,
            ]
        )
        for path in ["from_now=true", "view=minutes&from_now=true"]:
            with urlopen(f"{served.url}/v1/subscribe?{path}") as events:
                events.read(2000)

    def repeat(work: Callable[[], None], pause: float) -> None:
        # Subscribers stop first, as they wait for events.
        while time.monotonic() < end - 20 * pause:
            work()
            time.sleep(pause)

    with (
        reprise_server(store) as served,
        ThreadPoolExecutor() as pool,
    ):
        append()
        window = "TUMBLE(history.orders, business_time, INTERVAL '1' MINUTE)"
        call(
            "/v1/sql",
            f"CREATE MATERIALIZED VIEW minutes WITH (watermark_delay = '5s') AS SELECT window_start, sum(amount) FROM {window} GROUP BY 1",
        )
        workers = [
            pool.submit(repeat, append, 0.01),
            pool.submit(repeat, query, 0.5),
            pool.submit(repeat, subscribe, 0.5),
        ]
        for minute in range(1, SOAK_MINUTES + 1):
            samples = []
            while time.monotonic() < end - 60 * (SOAK_MINUTES - minute):
                files = sum(len(names) for _, _, names in os.walk(store))
                samples.append(
                    (resident_mb(served), len(os.listdir(f"/proc/{served.process.pid}/fd")), files)
                )
                time.sleep(1)
            memory, descriptors, files = map(max, zip(*samples, strict=True))
            print(
                f"minute {minute}: {appended:,} events, at most {memory} MB, {descriptors} open files,"
                f" {files} files in the store",
                flush=True,
            )
        for worker in workers:
            worker.result()
    measure.require_same(
        "soak", measure.reprise(store, "sql", "SELECT count(*) FROM events").rows, [[str(appended)]]
    )
