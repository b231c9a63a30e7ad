"""The Nexmark benchmark: its queries as views, beside the same queries on Flink.

Reprise's times are those of whole processes, which store what they compute. Flink's time is that
of its job alone, without starting the JVM or planning, and its rows go to the blackhole sink.
It counts with the faster of parallelism 1 and 2. Mini-batches are tried on a tenth of the events,
on which the answers are compared too, as Flink takes many times longer to print its changes.
"""

import shutil
import subprocess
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
from nexmark_queries import QUERIES, WATERMARK_SECONDS, Query
from store_jobs import Inputs

ENTITY_IDS = {"persons": "id,name", "auctions": "id,seller", "bids": "auction,bidder"}
MINI_BATCH = (
    "-Dtable.exec.mini-batch.enabled=true",
    "-Dtable.exec.mini-batch.allow-latency=2s",
    "-Dtable.exec.mini-batch.size=50000",
)


# Columns that the two systems print differently. Flink's average of whole numbers is whole.
NORMAL_FORMS = {
    "ts": "ts::TIMESTAMP",
    "expires": "expires::TIMESTAMP",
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


def best_options(folder: Path, query: Query) -> tuple[str, ...]:
    """Tries mini-batches for a join or a GROUP BY."""
    if "JOIN" not in query.text and "GROUP BY" not in query.text:
        return ()
    plain = flink_command(folder, query, 1)
    batched = flink.with_options(plain, *MINI_BATCH)
    return MINI_BATCH if flink.time_job(batched).seconds < flink.time_job(plain).seconds else ()


def time_view(store: Path, name: str, query: Query) -> Run:
    reprise(store, "sql", f"DROP MATERIALIZED VIEW IF EXISTS {name}")
    return reprise(store, "sql", query.create_view(name))


def digest(folder: Path, query: Query, command: list[str]) -> Rows:
    """The count and the sum of hashes of the rows that are left of a command's weighted changes."""
    file = folder / "changes.csv"
    with file.open("w+") as changes:
        subprocess.run(command, stdout=changes, check=True)
        changes.seek(0)
        _, *columns = changes.readline().strip().split(",")
    row = ", ".join(NORMAL_FORMS.get(column, column) for column in query.compared or columns)
    rows = f"read_csv('{file}', header = true, all_varchar = true)"
    if query.key:
        rows = f"""(SELECT DISTINCT ON ({query.key}) *
                    FROM (SELECT row_number() OVER () AS line, * FROM {rows}) ORDER BY line DESC)"""
    return duckdb(f"""
        SELECT sum(weight::HUGEINT), sum(weight::HUGEINT * hash(concat_ws(',', {row})))
        FROM {rows} HAVING count(*) > 0
    """).rows


def prepare(folder: Path, events: int) -> dict[str, Run]:
    """Writes the files and imports them into the store in `folder`."""
    folder.mkdir(parents=True)
    apart(nexmark_data.write, folder, events)
    return {table: import_table(folder / "store", folder, table) for table in ENTITY_IDS}


def compare_answers(folder: Path, name: str, query: Query, peer: list[str]) -> None:
    store = folder / "store"
    time_view(store, name, query)
    ours = digest(
        folder, query, reprise_command(store, "sql", f"SELECT 1 AS weight, * FROM {name}")
    )
    require_same(name, ours, digest(folder, query, flink.with_options(peer, "-Doutput=changes")))
    reprise(store, "sql", f"DROP MATERIALIZED VIEW {name}")


def nexmark(inputs: Inputs) -> None:
    """Nexmark's queries as views, beside Flink."""
    folder = inputs.folder / "nexmark"
    store, tenth = folder / "store", folder / "tenth"
    imports = prepare(folder, inputs.events)
    prepare(tenth, inputs.events // 10)
    for table, run in imports.items():
        print(f"import of {table}: {run.seconds:.3f} s, {run.peak_mb} MB", flush=True)

    alone, with_import = [], []
    for name, query in QUERIES.items():
        options = best_options(tenth, query)
        small = flink.with_options(flink_command(tenth, query, 1), *options)
        compare_answers(tenth, name, query, small)
        runs = {
            count: flink.time_job(flink.with_options(flink_command(folder, query, count), *options))
            for count in [1, 2]
        }
        parallelism, theirs = min(runs.items(), key=lambda tried: tried[1].seconds)
        [ours] = medians(inputs.repeats, partial(time_view, store, name, query))
        reprise(store, "sql", f"DROP MATERIALIZED VIEW {name}")

        importing = sum(imports[table].seconds for table in query.tables)
        alone.append(theirs.seconds / ours.seconds)
        with_import.append(theirs.seconds / (ours.seconds + importing))
        print(
            f"{name}: {ours.seconds:.3f} s, {ours.peak_mb} MB."
            f" Flink with parallelism {parallelism}{' and mini-batches' * bool(options)}:"
            f" {theirs.seconds:.3f} s, {theirs.peak_mb} MB."
            f" Speed ratio {alone[-1]:.2f}, with the import {with_import[-1]:.2f}",
            flush=True,
        )
    print(
        f"Nexmark, geometric mean: speed ratio {geometric_mean(alone):.2f},"
        f" with the import {geometric_mean(with_import):.2f}"
    )
    shutil.rmtree(folder)
