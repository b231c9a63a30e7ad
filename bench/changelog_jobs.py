"""How soon the subscriber of a view's changelog hears of an append."""

import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.request import urlopen

from measure import reprise, require_same
from servers import reprise_server
from store_jobs import Inputs

COMMITS_A_SECOND = 100
EVENTS_A_COMMIT = 10
COMMITS = 6000

# Every commit changes each of them, and `commit` tells which one it was.
QUERIES = [
    "SELECT region, sum(amount), max(commit) AS commit FROM history.sales GROUP BY 1",
    "SELECT event_id, amount, commit FROM history.sales WHERE amount >= 0",
    "SELECT region, count(*), max(commit) AS commit FROM sales GROUP BY 1",
    (
        "SELECT s.commit, s.amount, r.name FROM history.sales s"
        " JOIN regions r ON r.entity_id = s.region"
    ),
    (
        "SELECT window_start, count(*), max(commit) AS commit"
        " FROM TUMBLE(history.sales, business_time, INTERVAL '1' MINUTE) GROUP BY 1, window_end"
    ),
]
VIEWS = 20


def event(entity_type: str, entity_id: str, **payload: object) -> dict[str, object]:
    return {
        "entity_type": entity_type,
        "entity_id": entity_id,
        "business_time": time.time_ns() // 1000,
        "payload": payload,
    }


def append(connection: HTTPConnection, events: list[dict[str, object]]) -> None:
    connection.request("POST", "/v1/events", json.dumps(events))
    with connection.getresponse() as response:
        if response.status != 200:
            raise SystemExit(response.read().decode())
        response.read()


def sales(commit: int) -> list[dict[str, object]]:
    serials = range(commit * EVENTS_A_COMMIT, (commit + 1) * EVENTS_A_COMMIT)
    return [
        event("sales", str(n % 5000), region=f"R{n % 34}", amount=n % 97, commit=commit)
        for n in serials
    ]


def arrivals(lines: Iterator[bytes]) -> dict[int, float]:
    """When the first change of each commit came."""
    heard: dict[int, float] = {}
    for line in lines:
        if line.startswith(b"data:"):
            now, change = time.perf_counter(), json.loads(line[5:])
            # A message with only a cursor is a text.
            if isinstance(change, dict) and change["_change_type"] == "insert":
                heard.setdefault(change["commit"], now)
            if COMMITS in heard:
                break
    return heard


def delays(inputs: Inputs, followed: int) -> list[float]:
    """In milliseconds, from the sending of each commit to the subscribers of the first views."""
    with (
        reprise_server(inputs.empty_store("followed")) as served,
        ThreadPoolExecutor(VIEWS) as pool,
    ):
        connection = HTTPConnection(served.url.removeprefix("http://"))
        append(connection, [event("regions", f"R{n}", name=f"Region {n}") for n in range(34)])
        append(connection, sales(0))
        for number in range(VIEWS):
            # Views with the same query would share their state.
            query = f"SELECT *, {number} AS number FROM ({QUERIES[number % len(QUERIES)]})"
            reprise(served.url, "sql", f"CREATE MATERIALIZED VIEW v{number} AS {query}")
        urls = [f"{served.url}/v1/subscribe?view=v{n}&from_now=true" for n in range(followed)]
        subscribers = [pool.submit(arrivals, urlopen(url)) for url in urls]
        sent, started = {}, time.perf_counter()
        for commit in range(1, COMMITS + 1):
            events = sales(commit)
            time.sleep(max(started + commit / COMMITS_A_SECOND - time.perf_counter(), 0))
            sent[commit] = time.perf_counter()
            append(connection, events)
        found: list[float] = []
        for subscriber in subscribers:
            heard = subscriber.result()
            require_same("commits heard", [list(map(str, heard))], [list(map(str, sent))])
            found.extend(1000 * (heard[commit] - sent[commit]) for commit in sent)
        return found


def delay(inputs: Inputs) -> None:
    """From an append to the subscriber of a view, with 20 views and 100 commits a second."""
    for followed in [1, len(QUERIES)]:
        percentiles = statistics.quantiles(delays(inputs, followed), n=100)
        print(
            f"subscribers of {followed} of {VIEWS} views:"
            f" p50 {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms",
            flush=True,
        )
