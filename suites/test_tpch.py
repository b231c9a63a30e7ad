"""The 22 queries of TPC-H as views, while rows are added and voided. DuckDB is the judge.

The rows and the queries come from DuckDB's `tpch` extension.
"""

import os
from decimal import Decimal
from importlib.resources import files
from pathlib import Path

import duckdb
import psycopg
import pytest

from servers import reprise_server

SCALE = float(os.environ.get("REPRISE_TPCH_SCALE", "0.01"))
TABLES = ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"]
# Each table's rows are dealt into so many parts. The views are made when all but the last two are in.
PARTS = 10
VOIDS_OF_A_TABLE = 12


@pytest.fixture
def judge():
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    [extension] = Path(str(files("duckdb_extension_tpch"))).rglob("*.duckdb_extension")
    database.load_extension(str(extension))
    database.execute(f"CREATE SCHEMA whole; CALL dbgen(sf = {SCALE}, schema = 'whole')")
    for table in TABLES:
        database.execute(
            f"CREATE TABLE {table} AS SELECT rowid AS id, * FROM whole.{table} LIMIT 0"
        )
    return database


def add(store, judge, table, parts):
    rows = f"SELECT rowid AS id, * FROM whole.{table} WHERE hash(rowid) % {PARTS} IN {list(parts)}"
    if judge.execute(f"INSERT INTO {table} {rows}").fetchone() == (0,):
        return
    file = store.folder.parent / "rows.parquet"
    judge.execute(f"COPY ({rows}) TO '{file}'")
    mapping = ["--entity-id", "id", "--id", "id", "--time-value", "2024-01-01"]
    store.run("import", file, "--entity-type", table, *mapping)


def void(store, judge, table):
    some = f"SELECT id FROM {table} ORDER BY hash(id, 7) LIMIT {VOIDS_OF_A_TABLE}"
    for (id,) in judge.execute(f"DELETE FROM {table} WHERE id IN ({some}) RETURNING id").fetchall():
        store.run("void", table, id)


def declare_dates(store, judge):
    dates = "SELECT table_name, column_name FROM duckdb_columns() WHERE data_type = 'DATE'"
    for table, column in judge.execute(f"{dates} AND schema_name = 'main'").fetchall():
        store.run("sql", f"ALTER ENTITY {table} SET (type.{column} = 'date')")


def rounded(rows):
    """A quotient has other places on each side."""

    def cell(value):
        return f"{float(value):.9e}" if isinstance(value, int | float | Decimal) else str(value)

    return sorted([cell(value) for value in row] for row in rows)


def compare(store, judge, queries, answered):
    with (
        reprise_server(store.folder, "--postgres", "0") as served,
        psycopg.connect(served.postgres_url, autocommit=True) as own,
    ):
        for number, query in queries:
            expected = rounded(judge.execute(query).fetchall())
            assert rounded(own.execute(f"SELECT * FROM q{number}")) == expected, f"query {number}"
            if expected and expected != [["None"]]:
                answered.add(number)


def test_all_queries_are_views_and_stay_right(store, judge):
    queries = judge.execute("FROM tpch_queries()").fetchall()
    for table in TABLES:
        add(store, judge, table, range(PARTS - 2))
    declare_dates(store, judge)
    for number, query in queries:
        store.run("sql", f"CREATE MATERIALIZED VIEW q{number} AS {query}")
    answered = set()
    compare(store, judge, queries, answered)
    for part in [PARTS - 2, PARTS - 1]:
        for table in TABLES:
            add(store, judge, table, [part])
        compare(store, judge, queries, answered)
    for table in TABLES[2:]:
        void(store, judge, table)
    compare(store, judge, queries, answered)
    assert len(queries) == 22
    assert len(answered) >= 21, "an empty answer proves little"
