"""Imports, beside the faster of DuckDB and Polars turning the same file into zstd Parquet.

The peers only convert. They drop no duplicate, number no event and sync nothing, and their times
leave out the start of Python. Each is told the types that it would otherwise guess wrongly.
"""

import os
import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import workload
from measure import Run, apart, duckdb, medians, report, reprise, require_same
from store_jobs import MAPPING, TOTALS, Inputs

WIDE_FIELDS = 100


def convert_with_polars(source: Path, target: Path) -> Run:
    import polars

    started = time.perf_counter()
    if source.suffix == ".csv":
        types = {"amount": polars.Decimal(10, 2), "ts": polars.Datetime("us")}
        rows = polars.scan_csv(source, schema_overrides=types)
    elif source.suffix == ".jsonl":
        rows = polars.scan_ndjson(source, schema_overrides={"amount": polars.Float64})
    else:
        rows = polars.scan_parquet(source)
    rows.sink_parquet(target, compression="zstd")
    seconds = time.perf_counter() - started
    return Run(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, [])


def as_table(file: Path) -> str:
    typed = f"read_csv('{file}', types = {{amount: 'DECIMAL(10, 2)'}})"
    return typed if file.suffix == ".csv" else f"'{file}'"


def compare(inputs: Inputs, title: str, file: Path, mapping: list[str] = MAPPING) -> Run:
    """Leaves the store in the folder `imported`, and DuckDB's file as `plain.parquet`."""
    store, plain = inputs.folder / "imported", inputs.folder / "plain.parquet"
    polars = inputs.folder / "polars.parquet"
    peers: dict[str, Callable[[], Run]] = {
        "DuckDB": partial(duckdb, f"COPY (FROM {as_table(file)}) TO '{plain}' (COMPRESSION zstd)"),
        "Polars": partial(apart, convert_with_polars, file, polars),
    }

    def ours() -> Run:
        return reprise(inputs.empty_store(store.name), "import", file, *mapping)

    def after_sync(side: Callable[[], Run]) -> Run:
        # What the side before has left unwritten must not slow this one.
        os.sync()
        return side()

    sides = (partial(after_sync, side) for side in [ours, *peers.values()])
    imported, *converted = medians(inputs.repeats, *sides)
    answer = reprise(store, "sql", TOTALS.format("history.orders")).rows
    for output in [plain, polars]:
        distinct = "DISTINCT" if "--id" in mapping else ""
        rows = f"(SELECT {distinct} order_id, status, amount::DECIMAL(10, 2) AS amount FROM '{output}')"
        require_same(title, answer, duckdb(TOTALS.format(rows)).rows)
    for peer, run in sorted(zip(peers, converted, strict=True), key=lambda it: it[1].seconds):
        report(f"import of {title}", imported, peer, run)
    return imported


def size_mb(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def written(inputs: Inputs, name: str, rows: str, options: str = "") -> Path:
    duckdb(f"COPY ({rows}) TO '{inputs.folder / name}' {options}")
    return inputs.folder / name


def of_csv(inputs: Inputs) -> None:
    """Import of CSV, and the size of the store, beside a plain conversion to Parquet."""
    ours = compare(inputs, "CSV", inputs.workload(inputs.events))
    store = inputs.folder / "imported"
    report("import of CSV", ours, "DuckDB, dropping duplicates and numbering", inputs.convert_all())
    numbers = "SELECT sum(shard_sequence * customer) FROM {}"
    answer = reprise(store, "sql", numbers.format("history.orders"))
    require_same("numbers", answer.rows, duckdb(numbers.format(inputs.parquet)).rows)
    theirs = (inputs.folder / "plain.parquet").stat().st_size / 1e6
    print(
        f"store: {size_mb(store):.0f} MB, of which {size_mb(store / 'index'):.0f} MB are index."
        f" DuckDB: {theirs:.0f} MB. Size ratio {size_mb(store) / theirs:.2f}"
    )


def of_formats(inputs: Inputs) -> None:
    """The same for JSON Lines and Parquet."""
    for title, name in [("JSON Lines", "orders.jsonl"), ("Parquet", "orders.parquet")]:
        options = "(COMPRESSION zstd)" if title == "Parquet" else ""
        file = written(inputs, name, f"FROM {inputs.csv}", options)
        compare(inputs, title, file)
        file.unlink()


def of_spellings(inputs: Inputs) -> None:
    """The same for small, quoted and wide CSV, for rows without ids, and for nested JSON."""

    def rows(events: int, columns: str) -> str:
        common = "order_id, status, ts, amount"
        return f"SELECT {common}, {columns} FROM {workload.events_between(0, events)}"

    events = inputs.events // 5
    wide = ", ".join(f"hash(serial, {n}) % 1000 AS field_{n}" for n in range(WIDE_FIELDS))
    note = "'Said \"' || region || '\", then left' AS note"
    nested = "{'id': customer, 'region': region} AS customer, [{'sku': serial % 97}] AS lines"
    no_ids = [word for word in MAPPING if word not in ("--id", "id")]
    for title, name, query, options, mapping in [
        ("1,000 rows", "a.csv", rows(1000, "id, customer"), "", MAPPING),
        ("quoted CSV", "a.csv", rows(events, f"id, {note}"), "(FORCE_QUOTE *)", MAPPING),
        ("wide CSV", "a.csv", rows(events // 4, f"id, {wide}"), "", MAPPING),
        ("CSV without ids", "a.csv", rows(events, "customer, region"), "", no_ids),
        ("nested JSON", "a.jsonl", rows(events, f"id, {nested}"), "", MAPPING),
    ]:
        compare(inputs, title, written(inputs, name, query, options), mapping)
