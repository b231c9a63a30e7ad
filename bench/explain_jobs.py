"""A benchmark of explaining a change, on public data."""

import gzip
import os
import random
from pathlib import Path

from measure import medians, report, reprise
from store_jobs import Inputs

REVENUE = """SELECT CAST(business_time AS DATE) AS day, sum(Quantity * UnitPrice) AS revenue
    FROM history.sales GROUP BY 1"""


def hold_back(source: Path, folder: Path) -> list[Path]:
    """A file without 20 of the rows, and one with those. One of them has no price."""
    with gzip.open(source, "rt", encoding="utf-8") as file:
        header, *rows = file
    numbered = [f"{number},{row}" for number, row in enumerate(rows)]
    late = random.Random(1).sample(numbered, 19) + [next(row for row in numbered if ",0.0," in row)]
    held = set(late)
    files = {"early.csv": [row for row in numbered if row not in held], "late.csv": late}
    for name, lines in files.items():
        (folder / name).write_text(f"line,{header}" + "".join(lines), encoding="utf-8")
    return [folder / name for name in files]


def explain(inputs: Inputs) -> None:
    """explains 20 late rows in online_retail.csv.gz, from REPRISE_PUBLIC_DATA"""
    store, data = inputs.empty_store("retail"), Path(os.environ["REPRISE_PUBLIC_DATA"])
    flags = "--entity-type sales --entity-id InvoiceNo --time InvoiceDate --id line"
    for file in hold_back(data / "online_retail.csv.gz", inputs.folder):
        reprise(store, "import", file, *flags.split())
    explained, queried = medians(
        inputs.repeats * 5,
        lambda: reprise(store, "explain", REVENUE, "--between", "1", "2"),
        lambda: reprise(store, "sql", REVENUE),
    )
    report(f"explain, naming {len(explained.rows)} events", explained, "the query", queried)
