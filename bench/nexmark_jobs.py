"""The Nexmark benchmark: eight of its queries as views, beside the same queries on Flink.

Reprise's times are those of whole processes, which store what they compute. Flink's time is that
of its job alone, without starting the JVM or planning, and its rows go to the blackhole sink.
It counts with the fastest of the settings that are tried, and answers are compared
in a run of their own.
"""

import shutil
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import flink
import nexmark_data
from measure import (
    Rows,
    Run,
    apart,
    duckdb,
    medians,
    reprise,
    reprise_command,
    require_same,
)
from store_jobs import Inputs

ENTITY_IDS = {"persons": "id,name", "auctions": "id,seller", "bids": "auction,bidder"}
WATERMARK_SECONDS = 4
MINI_BATCH = (
    "-Dtable.exec.mini-batch.enabled=true",
    "-Dtable.exec.mini-batch.allow-latency=2s",
    "-Dtable.exec.mini-batch.size=50000",
)


@dataclass(frozen=True)
class Query:
    """Both systems get the same text, but for the names of the tables and of `{time}`."""

    text: str
    view_has_watermark: bool = False

    @property
    def tables(self) -> list[str]:
        return [table for table in ENTITY_IDS if f"{{{table}}}" in self.text]

    def create_view(self, name: str) -> str:
        tables = {table: f"history.{table}" for table in self.tables}
        options = f" WITH (watermark_delay = '{WATERMARK_SECONDS}s')" * self.view_has_watermark
        query = self.text.format(time="business_time", **tables)
        return f"CREATE MATERIALIZED VIEW {name}{options} AS {query}"

    def for_flink(self) -> str:
        return self.text.format(time="ts", **{table: table for table in self.tables})


QUERIES = {
    "q0": Query("SELECT auction, bidder, price, {time} AS ts, extra FROM {bids}"),
    "q1": Query("SELECT auction, bidder, 0.908 * price AS euros, {time} AS ts, extra FROM {bids}"),
    "q2": Query("SELECT auction, price FROM {bids} WHERE auction % 123 = 0"),
    "q3": Query("""
        SELECT p.name, p.city, p.state, a.id
        FROM {auctions} a JOIN {persons} p ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')
    """),
    "q4": Query("""
        SELECT category, avg(closing_price) AS average
        FROM (SELECT a.category, max(b.price) AS closing_price
              FROM {auctions} a JOIN {bids} b ON a.id = b.auction
              WHERE b.{time} BETWEEN a.{time} AND a.expires
              GROUP BY a.id, a.category)
        GROUP BY category
    """),
    "q5": Query(
        """
        WITH counts AS (
            SELECT auction, count(*) AS bid_count, window_start, window_end
            FROM TABLE(HOP(TABLE {bids}, DESCRIPTOR({time}),
                           INTERVAL '2' SECOND, INTERVAL '10' SECOND))
            GROUP BY auction, window_start, window_end)
        SELECT c.auction, c.bid_count
        FROM counts c
        JOIN (SELECT max(bid_count) AS most, window_start, window_end
              FROM counts GROUP BY window_start, window_end) m
        ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.bid_count >= m.most
        """,
        view_has_watermark=True,
    ),
    "q7": Query(
        """
        SELECT b.auction, b.price, b.bidder, b.{time} AS ts, b.extra
        FROM {bids} b
        JOIN (SELECT max(price) AS highest, window_end
              FROM TABLE(TUMBLE(TABLE {bids}, DESCRIPTOR({time}), INTERVAL '10' SECOND))
              GROUP BY window_start, window_end) m
        ON b.price = m.highest
        WHERE b.{time} BETWEEN m.window_end - INTERVAL '10' SECOND AND m.window_end
        """,
        view_has_watermark=True,
    ),
    # The auctions are imported after all the persons, so a watermark would make them late.
    "q8": Query("""
        SELECT p.id, p.name, p.window_start AS ts
        FROM (SELECT id, name, window_start, window_end
              FROM TABLE(TUMBLE(TABLE {persons}, DESCRIPTOR({time}), INTERVAL '10' SECOND))
              GROUP BY id, name, window_start, window_end) p
        JOIN (SELECT seller, window_start, window_end
              FROM TABLE(TUMBLE(TABLE {auctions}, DESCRIPTOR({time}), INTERVAL '10' SECOND))
              GROUP BY seller, window_start, window_end) a
        ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end
    """),
}

# Columns that the two systems print differently. Flink's average of whole numbers is whole.
NORMAL_FORMS = {
    "ts": "ts::TIMESTAMP",
    "euros": "euros::DECIMAL(18, 3)",
    "average": "floor(average::DOUBLE)",
}


def import_table(store: Path, folder: Path, table: str) -> Run:
    """The entity id has two columns, so that both also stay fields."""
    mapping = ["--entity-id", ENTITY_IDS[table], "--time", "ts"]
    return reprise(store, "import", folder / f"{table}.csv", "--entity-type", table, *mapping)


def flink_command(folder: Path, query: Query, parallelism: int) -> list[str]:
    watermark = f"WATERMARK FOR ts AS ts - INTERVAL '{WATERMARK_SECONDS}' SECOND"
    tables = ";\n".join(
        flink.table(
            table,
            flink.partitions(folder / f"{table}.csv", parallelism),
            f"{nexmark_data.COLUMNS[table]}, {watermark}",
        )
        for table in query.tables
    )
    return flink.tuned([*flink.launcher(folder), tables, query.for_flink()], parallelism)


def fastest_flink(folder: Path, query: Query) -> tuple[str, list[str], Run]:
    """Tries parallelism 1 and 2, and then mini-batches for a join. Gives the settings that won."""
    commands = {f"parallelism {count}": flink_command(folder, query, count) for count in [1, 2]}
    runs = {settings: flink.time_job(command) for settings, command in commands.items()}
    best = min(runs, key=lambda settings: runs[settings].seconds)
    batched = flink.with_options(commands[best], *MINI_BATCH)
    if "JOIN" in query.text and (run := flink.time_job(batched)).seconds < runs[best].seconds:
        return f"{best} and mini-batches", batched, run
    return best, commands[best], runs[best]


def time_view(store: Path, name: str, query: Query) -> Run:
    reprise(store, "sql", f"DROP MATERIALIZED VIEW IF EXISTS {name}")
    return reprise(store, "sql", query.create_view(name))


def digest(folder: Path, command: list[str]) -> Rows:
    """The count and the sum of hashes of the rows that are left of a command's weighted changes."""
    file = folder / "changes.csv"
    with file.open("w+") as changes:
        subprocess.run(command, stdout=changes, check=True)
        changes.seek(0)
        _, *columns = changes.readline().strip().split(",")
    row = ", ".join(NORMAL_FORMS.get(column, column) for column in columns)
    return duckdb(f"""
        SELECT sum(weight::HUGEINT), sum(weight::HUGEINT * hash(concat_ws(',', {row})))
        FROM read_csv('{file}', header = true, all_varchar = true) HAVING count(*) > 0
    """).rows


def nexmark(inputs: Inputs) -> None:
    """Nexmark's q0 to q5, q7 and q8 as views, beside Flink."""
    folder = inputs.folder / "nexmark"
    store = folder / "store"
    folder.mkdir()
    apart(nexmark_data.write, folder, inputs.events)
    imports = {table: import_table(store, folder, table) for table in ENTITY_IDS}
    for table, run in imports.items():
        print(f"import of {table}: {run.seconds:.3f} s, {run.peak_mb} MB", flush=True)

    alone, with_import = [], []
    for name, query in QUERIES.items():
        settings, peer, theirs = fastest_flink(folder, query)
        [ours] = medians(inputs.repeats, partial(time_view, store, name, query))
        answer = digest(folder, reprise_command(store, "sql", f"SELECT 1 AS weight, * FROM {name}"))
        require_same(name, answer, digest(folder, flink.with_options(peer, "-Doutput=changes")))
        reprise(store, "sql", f"DROP MATERIALIZED VIEW {name}")

        importing = sum(imports[table].seconds for table in query.tables)
        alone.append(theirs.seconds / ours.seconds)
        with_import.append(theirs.seconds / (ours.seconds + importing))
        print(
            f"{name}, {answer[0][0]} rows: {ours.seconds:.3f} s, {ours.peak_mb} MB."
            f" Flink with {settings}: {theirs.seconds:.3f} s, {theirs.peak_mb} MB."
            f" Speed ratio {alone[-1]:.2f}, with the import {with_import[-1]:.2f}",
            flush=True,
        )
    print(
        f"Nexmark, geometric mean: speed ratio {geometric_mean(alone):.2f},"
        f" with the import {geometric_mean(with_import):.2f}"
    )
    shutil.rmtree(folder)
