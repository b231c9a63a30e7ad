"""One seed's tables and queries, on a new store and in PostgreSQL."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from random import Random

from servers import reprise_server

from . import tables
from .generator import Query, queries
from .judge import Answer, Connection, connect, differences, run

ZONES = ["UTC", "Asia/Shanghai", "Europe/Berlin"]
# A refusal must name a construct, or a value that is beyond our types.
PROPER_REFUSAL = re.compile(r"not supported: |beyond the exact types|outside the years|292 years")
REFUSED_AS_VIEW = "cannot be kept incrementally"
FULL_ORDER = re.compile(r"ORDER BY (?:[^()]|\(.*\))*(, [12]|BY k)( LIMIT \d+)?$|ORDER BY k$")


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def judge(self, place: str, query: Query, ours: Answer | str, theirs: Answer) -> None:
        """`place` is `query` or `view`, and the zone."""
        what = place.split()[0]
        self.counts[f"{what} answers"] += 1
        if isinstance(ours, str) and PROPER_REFUSAL.search(ours):
            self.counts[f"{what} refusals"] += 1
            self.refusals.append(f"{place}: {query.sql}\n    {ours}")
            return
        has_order = what == "query" and bool(FULL_ORDER.search(query.sql))
        fault = ours if isinstance(ours, str) else differences(query.sql, ours, theirs, has_order)
        if fault:
            self.faults.append(f"{place}: {query.sql}\n    {fault}")


def store_rows(store: Path, postgres: Connection, table: str, rows: list[list[str]]) -> None:
    """A row takes the place of the one that has its id."""
    flags = f"- --entity-type {table} --entity-id id --id id --time at --on-conflict correct"
    command = [os.environ["REPRISE"], "import", *flags.split(), "--store", str(store)]
    subprocess.run(command, input=tables.as_csv(rows).encode(), check=True, capture_output=True)
    ids = [row[0] for row in rows]
    postgres.execute(f"DELETE FROM {table} WHERE entity_id = ANY(%s)".encode(), [ids])
    with postgres.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
        for row in rows:
            copy.write_row([cell or None for cell in row])


def load(store: Path, postgres: Connection, random: Random) -> None:
    for table in tables.TABLES:
        postgres.execute(tables.definition(table).encode())
        store_rows(store, postgres, table, tables.rows_of(table, random))


def as_view(reprise: Connection, query: Query, zone: str) -> Answer | str | None:
    """Gives None if a view does not take the query."""
    made = run(reprise, f"CREATE MATERIALIZED VIEW v WITH (timezone = '{zone}') AS {query.sql}")
    if isinstance(made, str):
        return None if REFUSED_AS_VIEW in made else made
    answer = run(reprise, "SELECT * FROM v")
    reprise.execute("DROP MATERIALIZED VIEW v")
    return answer


def trial(postgres_url: str, seed: int, count: int) -> Outcome:
    """Runs each query in every zone, and as a view in one of them."""
    random, outcome = Random(seed), Outcome()
    with tempfile.TemporaryDirectory() as folder, connect(postgres_url) as postgres:
        store = Path(folder) / "store"
        load(store, postgres, random)
        chosen = list(islice(queries(random), count))
        outcome.counts.update(f"queries on {query.kind}" for query in chosen)
        with (
            reprise_server(store, "--postgres", "0") as served,
            connect(served.postgres_url) as own,
        ):
            for turn, zone in enumerate(ZONES):
                for connection in (postgres, own):
                    connection.execute(f"SET TIME ZONE '{zone}'".encode())
                for number, query in enumerate(chosen):
                    theirs = run(postgres, query.sql)
                    if isinstance(theirs, str):
                        outcome.counts["runs that PostgreSQL fails"] += 1
                        continue
                    where = f"in {zone}, seed {seed}"
                    outcome.judge(f"query {where}", query, run(own, query.sql), theirs)
                    view = as_view(own, query, zone) if number % len(ZONES) == turn else None
                    if view is not None:
                        outcome.judge(f"view {where}", query, view, theirs)
    return outcome
