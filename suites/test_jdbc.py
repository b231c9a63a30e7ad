"""PostgreSQL's JDBC driver on the PostgreSQL port."""

import os
import subprocess


def test_it_lists_tables_prepares_queries_and_fetches_in_pages(shop):
    command = [
        "java",
        "-cp",
        os.environ["JDBC_JAR"],
        "suites/Jdbc.java",
        f"jdbc:{shop.postgres_url}/reprise",
    ]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert {
        "schema|history",
        "table|orders|TABLE",
        "table|counts|MATERIALIZED VIEW",
        "column|amount|numeric",
        "column|business_time|timestamptz",
    } <= set(lines)
    assert lines[-12:] == [
        *["past|1|2024-03-15T10:00:00.250Z|64.80|true"] * 8,
        *["paged|1", "paged|2", "paged|3", "valid|true|2"],
    ]
