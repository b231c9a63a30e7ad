"""Benchmarks of replaying and recording."""

import re
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from measure import apart, reprise, require_same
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


def to_file(inputs: Inputs) -> None:
    """The memory of a replay of all events to a file."""
    folder = inputs.folder / "lines"
    folder.mkdir()
    run = reprise(inputs.store, "replay", "--to", folder / "events.jsonl")
    with (folder / "events.jsonl").open("rb") as lines:
        require_same("file", [[str(sum(1 for _ in lines))]], [[str(inputs.events)]])
    shutil.rmtree(folder)
    print(f"replay to a file: {run.seconds:.1f} s, {run.peak_mb} MB")
