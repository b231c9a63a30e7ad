"""Runs a query, and decides whether two answers are the same but for what the manual allows."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

Connection = psycopg.Connection[tuple[Any, ...]]
Row = tuple[Any, ...]

INTERVAL = psycopg.postgres.types["interval"].oid
TEXT = psycopg.postgres.types["text"].oid
VARCHAR = psycopg.postgres.types["varchar"].oid
# These compute a quotient, whose places may differ, or add up floats, which Reprise does exactly.
INEXACT = re.compile(r"/|\^|\b(avg|sum|stddev\w*|var\w+|sqrt|ln|log|exp|power|percentile_cont)\(")
# These may give any of several intervals that are equal, such as 1 day and 24:00:00.
PICKS = re.compile(r"\b(min|max|greatest|GROUP|DISTINCT|UNION|EXCEPT|INTERSECT)\b")
DAYS_IN = {"year": 360, "mon": 30, "day": 1}


@dataclass(frozen=True)
class Answer:
    types: list[int]
    rows: list[Row]


def connect(url: str) -> Connection:
    connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
    # Python's own type would turn months into days.
    connection.adapters.register_loader("interval", TextLoader)
    return connection


def run(connection: Connection, sql: str) -> Answer | str:
    """Gives the answer, or the message of the error."""
    try:
        cursor = connection.execute(sql.encode())
        types = [column.type_code for column in cursor.description or []]
        # Reprise has one type of text.
        types = [TEXT if oid == VARCHAR else oid for oid in types]
        return Answer(types, cursor.fetchall() if types else [])
    except psycopg.Error as error:
        if connection.closed:
            raise
        return str(error)


def seconds_in(interval: str) -> Decimal:
    days = sum(
        int(n) * DAYS_IN[unit] for n, unit in re.findall(r"(-?\d+) (year|mon|day)", interval)
    )
    clock = re.search(r"(-?)(\d+):(\d+):([\d.]+)", interval)
    sign, hours, minutes, seconds = clock.groups() if clock else ("", "0", "0", "0")
    time = int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)
    return days * 86400 + (-time if sign else time)


def same_value(ours: Any, theirs: Any, is_inexact: bool) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        both_nan = math.isnan(ours) and math.isnan(theirs)
        error = 1e-12 if is_inexact else 0
        return both_nan or math.isclose(ours, theirs, rel_tol=error, abs_tol=error)
    if isinstance(ours, Decimal) and isinstance(theirs, Decimal) and is_inexact:
        return abs(ours - theirs) <= abs(theirs) * Decimal("1e-15")
    return bool(ours == theirs)


def differences(sql: str, ours: Answer, theirs: Answer, has_order: bool) -> str | None:
    if ours.types != theirs.types:
        names = [[psycopg.postgres.types[oid].name for oid in it.types] for it in (ours, theirs)]
        return f"the types are {names[0]}, and not {names[1]}"
    is_inexact, picks = bool(INEXACT.search(sql)), bool(PICKS.search(sql))

    def plain(row: Row) -> Row:
        cells = zip(row, ours.types, strict=True)
        return tuple(
            seconds_in(it) if it and picks and oid == INTERVAL else it for it, oid in cells
        )

    def same(one: Row, other: Row) -> bool:
        return all(same_value(*pair, is_inexact) for pair in zip(one, other, strict=True))

    missing, extra = [plain(row) for row in theirs.rows], []
    for row in map(plain, ours.rows):
        candidates = missing[:1] if has_order else missing
        equal = (place for place, other in enumerate(candidates) if row == other)
        close = (place for place, other in enumerate(candidates) if same(row, other))
        place = next(equal, next(close, None))
        if place is None:
            extra.append(row)
        else:
            del missing[place]
    return f"gives {extra[:3]}, and not {missing[:3]}" if extra or missing else None
