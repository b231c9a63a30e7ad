"""The rows that both systems get: few, but with NULLs, repeats, extremes and changes of clocks."""

import csv
import io
from random import Random

TABLES = {"sales": 14, "refunds": 9, "shops": 5}

# Berlin's clocks change at 01:00 UTC on the first two days, and Shanghai's did on the third.
INSTANTS = [
    "2024-03-30T01:30:00Z",
    "2024-03-31T00:59:59.999999Z",
    "2024-03-31T01:00:00Z",
    "2024-03-31T22:30:00Z",
    "2024-10-26T00:30:00Z",
    "2024-10-27T00:30:00Z",
    "2024-10-27T01:30:00Z",
    "2024-10-27T23:00:00Z",
    "1991-04-13T18:30:00Z",
    "1991-09-14T16:30:00Z",
    "2024-01-31T23:15:00.25Z",
    "2024-02-29T16:00:00Z",
    "2023-12-31T23:30:00Z",
    "2021-01-03T12:00:00Z",
    "2024-07-01T18:00:00Z",
    "1969-12-31T23:59:59.5Z",
    "2150-07-01T10:00:00Z",
]

# Each column's type in PostgreSQL, and its values. The first value makes Reprise choose that type.
COLUMNS = {
    "k": ("bigint", ["1", "1", "2", "2", "3", "4", ""]),
    "n": ("bigint", ["7", "0", "0", "1", "-1", "2", "3", "-7", "10", "100", ""]),
    "big": (
        "bigint",
        ["5", "9223372036854775807", "-9223372036854775808", "9007199254740993", "2147483648", ""],
    ),
    "amount": (
        "numeric(38, 2)",
        ["0.01", "0.00", "2.50", "-2.50", "3.50", "19.99", "100.00", "99999999999999999.99", ""],
    ),
    "rate": ("numeric(38, 6)", ["0.000001", "0.500000", "1.050000", "-0.333333", "2.000000", ""]),
    "ratio": ("double precision", ["1e-30", "0.5", "-2.5", "3.5", "0.25", "0", "1024", ""]),
    "paid": ("boolean", ["true", "false", ""]),
    "region": ("text", ["north", "north", "south", "East", "a b", ""]),
    "code": ("text", ["n/a", "12", "0", "-3", "7", ""]),
    "measure": ("text", ["NaN", "Infinity", "-Infinity", "-0.0", "0", "1.5", "1e300", ""]),
    "due": (
        "text",
        ["2024-03-31 02:30:00", "2024-10-27 02:30:00", "2024-03-31", "2024-01-31 08:00:00.5", ""],
    ),
    "term": (
        "text",
        ["1 day", "24 hours", "1 mon", "30 days", "-1 day +25:00:00", "90 minutes", "1 year", ""],
    ),
}


def rows_of(table: str, random: Random, more: int = 0) -> list[list[str]]:
    """Each row has an id, a time, and the columns above. An empty cell is NULL."""
    rows = []
    for number in range(TABLES[table] + more):
        cells = [random.choice(values) if number else values[0] for _, values in COLUMNS.values()]
        rows.append([f"{table[0]}{number:02}", random.choice(INSTANTS), *cells])
    return rows


def as_csv(rows: list[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([["id", "at", *COLUMNS], *rows])
    return text.getvalue()


def definition(table: str) -> str:
    columns = ", ".join(f"{name} {sql_type}" for name, (sql_type, _) in COLUMNS.items())
    return f"CREATE TEMPORARY TABLE {table} (entity_id text, business_time timestamptz, {columns})"
