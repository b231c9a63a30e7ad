"""Benchmarks of branches."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from measure import Run, medians, report, reprise, require_same
from store_jobs import TOTALS, Inputs
from view_jobs import WINDOWS, create

VIEWS = {
    "sums": "AS SELECT region, count(*), sum(amount) FROM history.orders GROUP BY 1",
    "entities": f"AS {TOTALS.format('orders')}",
    "maxima": "AS SELECT region, max(amount) FROM history.orders GROUP BY 1",
    "windows with a watermark": WINDOWS,
}
CORRECTIONS = 1000


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def branches(inputs: Inputs) -> None:
    """A new branch, and its views after 1,000 corrections, beside building them anew."""
    for kind, definition in VIEWS.items():
        with_view(inputs, kind, definition)


def with_view(inputs: Inputs, kind: str, definition: str) -> None:
    store, names = inputs.copy_of_store("branched"), (f"trial_{number}" for number in count())

    def rebuild() -> Run:
        reprise(store, "sql", "DROP MATERIALIZED VIEW IF EXISTS v")
        return create(store, definition)

    [rebuilt] = medians(inputs.repeats, rebuild)
    bytes_before = size(store)
    [made] = medians(5, lambda: reprise(store, "sql", f"CREATE BRANCH {next(names)}"))
    print(f"a new branch: {made.seconds * 1000:.0f} ms, {(size(store) - bytes_before) // 5} bytes")

    # The corrections are spread over the whole history.
    chosen = f"position % {inputs.events // CORRECTIONS} = 1"
    correction = ["--where", chosen, "--set", "amount = coalesce(amount, 0) + 1", "--yes"]

    def correct(first: str) -> Run:
        """The command ends when the branch's views are current and saved."""
        name = next(names)
        reprise(store, "sql", f"CREATE BRANCH {name}; SET BRANCH {name}; {first}")
        return replace(
            reprise(store, "correct", "orders", *correction, "--branch", name), rows=[[name]]
        )

    whole, alone = medians(
        inputs.repeats, lambda: correct("SELECT 1"), lambda: correct("DROP MATERIALIZED VIEW v")
    )
    [[kept]], [[bare]] = whole.rows, alone.rows
    read = reprise(store, "sql", "FROM v", "--branch", kept)
    reprise(store, "sql", "DROP MATERIALIZED VIEW v")
    create(store, definition, "--branch", bare)
    require_same(
        kind, sorted(read.rows), sorted(reprise(store, "sql", "FROM v", "--branch", bare).rows)
    )
    print(f"1,000 corrections: {alone.seconds:.3f} s without a view, {whole.seconds:.3f} s with it")
    report(kind, replace(whole, seconds=whole.seconds - alone.seconds), "a rebuild", rebuilt)
