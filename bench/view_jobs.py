"""Benchmarks of materialized views."""

import subprocess
import time
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import flink
from measure import Run, duckdb, medians, process, report, reprise, reprise_command, require_same
from store_jobs import MAPPING, TOTALS, Inputs

BY_WINDOW = """
    SELECT CAST(window_start AS {}) AS since, region, count(*) AS events, sum(amount) AS total
    FROM TABLE(TUMBLE(TABLE {}, DESCRIPTOR({}), INTERVAL '5' MINUTE))
    GROUP BY window_start, window_end, region
"""
WINDOWS = "WITH (watermark_delay = '15s') AS" + BY_WINDOW.format(
    "TIMESTAMP", "history.orders", "business_time"
)
SHOWN = "SELECT to_char(since, '%F %R'), * EXCEPT (since) FROM v"


def create(store: Path, definition: str, *flags: str) -> Run:
    return reprise(store, "sql", f"CREATE MATERIALIZED VIEW v {definition}", *flags)


def state_bytes(store: Path) -> int:
    [[size]] = reprise(store, "sql", "SELECT state_bytes FROM system.views").rows
    return int(size)


def catch_up(inputs: Inputs) -> None:
    """A new view of 5-minute windows, beside DuckDB's answer as a batch on Parquet."""
    store = inputs.copy_of_store("caught-up")

    def build() -> Run:
        reprise(store, "sql", "DROP MATERIALIZED VIEW IF EXISTS v")
        return create(store, WINDOWS)

    batch = """SELECT strftime(time_bucket(INTERVAL 5 MINUTE, ts), '%Y-%m-%d %H:%M'), region,
                       count(*), sum(amount) FROM {} GROUP BY time_bucket(INTERVAL 5 MINUTE, ts), 2"""
    ours, theirs = medians(inputs.repeats, build, partial(duckdb, batch.format(inputs.parquet)))

    # A batch has no late events, so the answer is compared with one that leaves them out.
    in_time = f"""(FROM {inputs.parquet} QUALIFY max(ts) OVER (ORDER BY position)
                       < time_bucket(INTERVAL 5 MINUTE, ts) + INTERVAL '5 minutes 15 seconds')"""
    expected = duckdb(batch.format(in_time)).rows
    require_same("catching up", sorted(reprise(store, "sql", SHOWN).rows), sorted(expected))
    report("a new 5-minute view", ours, "DuckDB as a batch", theirs)


def windows(inputs: Inputs) -> None:
    """Import and a view of 5-minute windows, beside Flink at the better of parallelism 1 and 2."""
    source, plain = inputs.workload(inputs.events), inputs.folder / "no-header.csv"

    def import_and_view() -> Run:
        store = inputs.empty_store("viewed")
        steps = [
            reprise(store, "import", source, *MAPPING),
            create(store, WINDOWS),
            reprise(store, "sql", SHOWN),
        ]
        seconds, peak = sum(step.seconds for step in steps), max(step.peak_mb for step in steps)
        return Run(seconds, peak, steps[-1].rows)

    columns = """id STRING, order_id STRING, status STRING, ts TIMESTAMP(3), customer BIGINT,
        region STRING, amount DECIMAL(10, 2), WATERMARK FOR ts AS ts - INTERVAL '15' SECOND"""
    query = BY_WINDOW.format("STRING", "file", "ts")
    jobs = [
        flink.tuned(
            flink.command(inputs.folder, flink.partitions(source, count), columns, query), count
        )
        for count in [1, 2]
    ]
    ours, *tried = medians(
        inputs.repeats, import_and_view, *(partial(flink.time_job, job) for job in jobs)
    )
    theirs = min(tried, key=lambda run: run.seconds)

    # The timed job counts duplicates, and its periodic watermark loses other events each time.
    duckdb(f"""
        COPY (SELECT epoch_ms(ts), region, amount
              FROM (SELECT DISTINCT ON (id) *
                    FROM (SELECT row_number() OVER () AS line, *
                          FROM read_csv('{source}', types = {{amount: 'DECIMAL(10, 2)'}}))
                    ORDER BY id, line)
              ORDER BY line) TO '{plain}' (HEADER false)
    """)
    columns = "millis BIGINT, region STRING, amount DECIMAL(10, 2)"
    query = BY_WINDOW.format("STRING", "events", "rowtime")
    exact = process(flink.command(inputs.folder, plain, columns, query, delay_ms=15_000))
    expected = sorted([since[:16], *rest] for since, *rest in exact.rows)
    require_same("windows", sorted(ours.rows), expected)
    report("import and 5-minute view", ours, "Flink", theirs)


def increments(inputs: Inputs) -> None:
    """1,000 more events for a view, beside the same with a tenth of the history."""
    seeds = count(100)

    def add(store: Path) -> Run:
        return reprise(store, "import", inputs.workload(1000, next(seeds)), *MAPPING)

    for name, view in [("windows", WINDOWS), ("entity totals", "AS " + TOTALS.format("orders"))]:
        small, large = inputs.empty_store("small"), inputs.copy_of_store("large")
        reprise(small, "import", inputs.workload(inputs.events // 10), *MAPPING)
        view = view.removesuffix(" ORDER BY status")
        report(f"building {name}", create(large, view), "A tenth", create(small, view))
        print(f"state of {name}: {state_bytes(large)} bytes. A tenth: {state_bytes(small)} bytes")
        ours, theirs = medians(inputs.repeats * 5, partial(add, large), partial(add, small))
        report(f"1,000 more events for {name}", ours, "A tenth of the history", theirs)


def recovery(inputs: Inputs) -> None:
    """A view with a key for each of half the events and an rto of 10 s, killed while it works."""
    store, keys = inputs.empty_store("killed"), inputs.events // 2
    reprise(store, "import", inputs.workload(keys), *MAPPING)
    view = "WITH (rto = '10s') AS SELECT event_id, count(*) AS n FROM history.orders GROUP BY 1"
    built = create(store, view)
    more = reprise_command(store, "import", inputs.workload(keys // 10, seed=3), *MAPPING)
    newest = "SELECT max(version) FROM system.versions"
    before = reprise(store, "sql", newest).rows
    with subprocess.Popen(more, stdout=subprocess.DEVNULL) as child:
        while reprise(store, "sql", newest).rows == before:
            time.sleep(0.05)
        time.sleep(built.seconds / 40)
        child.kill()
    restart = reprise(store, "sql", "SELECT row_count, lag_events > 0 FROM system.views")
    require_same("recovery", restart.rows, [[str(keys + keys // 10), "true"]])
    report("current again after a kill", restart, "Building it", built)


def spilling(inputs: Inputs) -> None:
    """A view whose state is over ten times --memory 16MB, beside DuckDB's answer as a batch."""
    query = "SELECT region, count(DISTINCT {}), count(DISTINCT {}), max(amount) FROM {} GROUP BY 1"
    store = inputs.copy_of_store("spilled")
    view = "AS " + query.format("event_id", "entity_id", "history.orders")
    built = create(store, view, "--memory", "16MB")
    ours = replace(built, rows=reprise(store, "sql", "SELECT * FROM v").rows)
    theirs = duckdb(query.format("id", "order_id", inputs.parquet))
    require_same("spilling", sorted(ours.rows), sorted(theirs.rows))
    report(f"{state_bytes(store) // 10**6} MB of state", ours, "DuckDB as a batch", theirs)


JOINED = """
    SELECT paid.{0} AS order_id, paid.customer, paid.region, paid.amount, step.status,
           step.{1} AS happened
    FROM {2} paid JOIN {2} step ON paid.{0} = step.{0} WHERE paid.status = 'PAID'
"""
READERS = [
    "SELECT region, count(*), sum(amount) FROM {} GROUP BY 1",
    "SELECT status, count(*), sum(amount) FROM {} GROUP BY 1",
    "SELECT region, status, min(amount), max(amount) FROM {} GROUP BY 1, 2",
    "SELECT customer, sum(amount) FROM {} WHERE status = 'DELIVERED' GROUP BY 1",
    "SELECT extract(hour FROM happened), count(*) FROM {} GROUP BY 1",
    "SELECT count(*), sum(amount) FROM {} WHERE amount > 500",
    "SELECT order_id, amount FROM {} WHERE status = 'SHIPPED' AND amount > 999",
    "SELECT order_id, amount FROM {} WHERE status = 'PAID' ORDER BY amount DESC, order_id LIMIT 100",
    "SELECT customer % 100, count(*) FROM {} WHERE region = 'R07' GROUP BY 1",
    "SELECT region, count(*) FILTER (WHERE status = 'PACKED') FROM {} GROUP BY 1",
]


def readers(inputs: Inputs) -> None:
    """A joined view and ten views that read it, beside that view alone."""
    store = inputs.copy_of_store("read")
    alone = create(store, "AS " + JOINED.format("entity_id", "business_time", "history.orders"))
    runs = [alone]
    for number, query in enumerate(READERS):
        statement = f"CREATE MATERIALIZED VIEW r{number} AS {query.format('v')}"
        runs.append(reprise(store, "sql", statement))
        ours = reprise(store, "sql", f"SELECT * FROM r{number}").rows
        theirs = duckdb(query.format(f"({JOINED.format('order_id', 'ts', inputs.parquet)})")).rows
        require_same(query, sorted(ours), sorted(theirs))
    together = Run(sum(run.seconds for run in runs), max(run.peak_mb for run in runs), [])
    report("a joined view and ten readers", together, "That view alone", alone)
