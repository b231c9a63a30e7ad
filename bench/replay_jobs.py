"""Benchmarks of replaying and recording."""

import json
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from measure import Run, apart, duckdb, medians, report, reprise, require_same
from servers import nginx, reprise_recorder
from store_jobs import MAPPING, Inputs

CONNECTIONS = 32


def small_store(inputs: Inputs, events: int) -> Path:
    store = inputs.empty_store("replayed")
    reprise(store, "import", inputs.workload(events), *MAPPING)
    return store


def flood(inputs: Inputs) -> None:
    """A replay at full speed into nginx, with its plan and receipts, beside wrk."""
    events = inputs.events // 10
    store, script = small_store(inputs, events), inputs.folder / "post.lua"
    reprise(store, "replay", "--where", "position = 1000", "--to", inputs.folder / "body.json")
    body = (inputs.folder / "body.json").read_text().strip()
    script.write_text(f'wrk.method = "POST"\nwrk.body = [[{body}]]\n')
    ours, theirs = [], []
    with nginx(inputs.folder) as url:
        for _ in range(inputs.repeats):
            run = reprise(store, "replay", "--to", f"{url}/events", f"--concurrency={CONNECTIONS}")
            require_same("flood", [run.rows[0][1:3]], [[str(events)] * 2])
            ours.append(events / run.seconds)
            command = f"wrk -t1 -c{CONNECTIONS} -d10s -s {script} {url}/events".split()
            output = subprocess.check_output(command, text=True)
            theirs.append(float(re.findall(r"Requests/sec:\s+(\S+)", output)[0]))
    rate, peer = statistics.median(ours), statistics.median(theirs)
    print(f"replay into nginx: {rate:,.0f}/s. wrk: {peer:,.0f}/s. Ratio {rate / peer:.2f}")


def timer_lateness(ticks: int) -> list[float]:
    started, millis = time.perf_counter(), []
    for tick in range(ticks):
        time.sleep(max(0, started + tick / 1000 - time.perf_counter()))
        millis.append((time.perf_counter() - started) * 1000 - tick)
    return millis


def pace(inputs: Inputs) -> None:
    """How late events are sent over a minute at 1,000 a second, beside a bare timer."""
    store = small_store(inputs, 60_000)
    with nginx(inputs.folder) as url, ThreadPoolExecutor() as pool:
        ticking = pool.submit(apart, timer_lateness, 60_000)
        reprise(store, "replay", "--to", f"{url}/events", "--rate=1000", "--concurrency=32")
    # Lateness counts from the ideal times, so a plan that slipped would show.
    late = """SELECT sequence, (arrow_cast(send_time, 'Int64') - (sequence - 1) * 1000
                     - min(arrow_cast(planned_time, 'Int64')) OVER ()) / 1000.0 AS ms
              FROM runs.run_1 ORDER BY sequence"""
    millis = [float(ms) for _, ms in reprise(store, "sql", late).rows]
    first, last = statistics.median(millis[:5000]), statistics.median(millis[-5000:])
    print(
        f"lateness at 1,000/s: p99 {statistics.quantiles(millis, n=100)[98]:.2f} ms."
        f" Median of the first 5 s {first:.2f} ms, of the last {last:.2f} ms."
        f" A bare timer: p99 {statistics.quantiles(ticking.result(), n=100)[98]:.2f} ms"
    )


def recording(inputs: Inputs) -> None:
    """A call to nginx through `record`, beside one straight to it."""
    calls, store = 20_000, inputs.empty_store("recorded")

    def timed(connection: HTTPConnection) -> float:
        started = time.perf_counter()
        connection.request("POST", "/events", b'{"note": "%b"}' % (b"x" * 400))
        connection.getresponse().read()
        return (time.perf_counter() - started) * 1000

    with nginx(inputs.folder) as url, reprise_recorder(store, url) as recorder:
        sides = [HTTPConnection(side.removeprefix("http://")) for side in (recorder, url)]
        rounds = [[timed(side) for side in sides] for _ in range(calls)]
    require_same(
        "record", reprise(store, "sql", "SELECT count(*) FROM events").rows, [[str(calls)]]
    )
    ours, direct = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"median through record: {ours:.3f} ms. Direct: {direct:.3f} ms")


# What a replay writes of the workload, in its order.
AS_LINES = """
    COPY (SELECT position, 1 AS _version, '2027-01-01T00:00:00.000001Z' AS record_time,
                 NULL AS _supersedes, id AS event_id,
                 strftime(ts, '%Y-%m-%dT%H:%M:%S.%gZ') AS business_time,
                 position AS global_sequence, 1 AS shard_sequence, NULL AS source_system,
                 0 AS event_version, NULL AS trace_id, 'orders' AS entity_type,
                 order_id AS entity_id, MAP {{}} AS tags, NULL AS event_type,
                 {{status: status, customer: customer, region: region, amount: amount}} AS payload
          FROM {} ORDER BY ts, position) TO '{}' (FORMAT json)
"""


def to_file(inputs: Inputs) -> None:
    """All events to a file in order, beside DuckDB sorting them into JSON Lines."""
    store, source, file = inputs.store, inputs.parquet, inputs.folder / "events.jsonl"

    def checked(write: Callable[[], Run]) -> Run:
        run = write()
        lines = f"read_json('{file}', columns = {{event_id: 'VARCHAR'}}) WITH ORDINALITY"
        order = duckdb(f"SELECT count(*), bit_xor(hash(event_id, ordinality)) FROM {lines}")
        file.unlink()
        return replace(run, rows=order.rows)

    ours, theirs = medians(
        inputs.repeats,
        partial(checked, partial(reprise, store, "replay", "--to", file)),
        partial(checked, partial(duckdb, AS_LINES.format(source, file))),
    )
    require_same("file", ours.rows, theirs.rows)
    report("replay to a file", ours, "DuckDB", theirs)


def first_event(inputs: Inputs) -> None:
    """How long it takes until one entity's first event is written."""
    store, millis = inputs.store, []
    for number in random.Random(1).sample(range(inputs.events // 5), 21):
        command = [os.environ["REPRISE"], "replay", "--store", str(store)]
        entity, started = f"ORD-{number:09}", time.perf_counter()
        command += ["--entity", f"orders/{entity}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as replay:
            lines = iter(replay.stdout or [])
            first = json.loads(next(lines))
            millis.append((time.perf_counter() - started) * 1000)
            found = [first["entity_id"], str(1 + len(list(lines)))]
        require_same("first event", [found], [[entity, "5"]])
    print(f"the first event of one entity: median {statistics.median(millis):.0f} ms")
