"""Views that are kept while rows are added, corrected and voided, beside PostgreSQL."""

import os
import subprocess
import tempfile
from itertools import islice
from pathlib import Path
from random import Random

from servers import reprise_server

from . import tables
from .generator import Query, queries
from .judge import Connection, connect, run
from .trial import REFUSED_AS_VIEW, Outcome, load, store_rows

COMMITS = 8
# The server starts again after so many commits, and then has the views' state only on disk.
COMMITS_OF_A_START = 4


def commit(store: Path, postgres: Connection, random: Random) -> None:
    table = random.choice(list(tables.TABLES))
    stored = [row[0] for row in postgres.execute(f"SELECT entity_id FROM {table}".encode())]
    if random.random() < 0.3 and stored:
        gone = random.choice(sorted(stored))
        command = [os.environ["REPRISE"], "void", table, gone, "--store", str(store)]
        subprocess.run(command, check=True, capture_output=True)
        postgres.execute(f"DELETE FROM {table} WHERE entity_id = %s".encode(), [gone])
    else:
        rows = tables.rows_of(table, random, more=3)[1:]
        store_rows(store, postgres, table, random.sample(rows, 4))


def create(own: Connection, chosen: list[Query], outcome: Outcome) -> dict[str, Query]:
    views = {}
    for number, query in enumerate(chosen):
        made = run(own, f"CREATE MATERIALIZED VIEW v{number} AS {query.sql}")
        if not isinstance(made, str):
            views[f"v{number}"] = query
        elif REFUSED_AS_VIEW in made:
            outcome.counts["queries that no view takes"] += 1
    return views


def trial(postgres_url: str, seed: int, count: int) -> Outcome:
    random, outcome = Random(seed), Outcome()
    with tempfile.TemporaryDirectory() as folder, connect(postgres_url) as postgres:
        store = Path(folder) / "store"
        views: dict[str, Query] = {}
        postgres.execute("SET TIME ZONE 'UTC'")
        load(store, postgres, random)
        chosen = list(islice(queries(random), count))
        for first in range(0, COMMITS, COMMITS_OF_A_START):
            with (
                reprise_server(store, "--postgres", "0") as served,
                connect(served.postgres_url) as own,
            ):
                views = views or create(own, chosen, outcome)
                for number in range(first, first + COMMITS_OF_A_START):
                    commit(store, postgres, random)
                    for name, query in views.items():
                        theirs = run(postgres, query.sql)
                        if not isinstance(theirs, str):
                            ours = run(own, f"SELECT * FROM {name}")
                            outcome.judge(
                                f"view after commit {number}, seed {seed}", query, ours, theirs
                            )
    return outcome
