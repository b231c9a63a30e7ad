"""Compares an external table with what its writer reads."""

import time
from datetime import UTC, date, datetime
from decimal import Decimal


def plain(value):
    """As `--format jsonl` gives it, but for times."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return value.astimezone(UTC)
    if isinstance(value, date):
        return value.isoformat()
    return Decimal(repr(value)) if isinstance(value, float) else value


def declare(store, form, location):
    store.run("sql", f"CREATE OR REPLACE EXTERNAL TABLE t STORED AS {form} LOCATION '{location}'")


def assert_same(store, clauses, theirs):
    """The table has `id`, and perhaps the time `at`. A zone shows a time that is taken for local."""
    query = f"SELECT * FROM t {clauses} ORDER BY id; SELECT count(*) AS n FROM t {clauses}"
    *ours, count = store.run("sql", query, "--timezone", "+08:00")
    for row in [row for row in ours if row.get("at")]:
        row["at"] = datetime.fromisoformat(row["at"])
    assert ours == sorted(map(plain, theirs), key=lambda row: row["id"]), clauses
    assert count["n"] == len(theirs)


def moment():
    """A clause for the present, which no commit shares."""
    time.sleep(0.02)
    now = datetime.now(UTC)
    time.sleep(0.02)
    return f"FOR SYSTEM_TIME AS OF '{now.isoformat()}'"
