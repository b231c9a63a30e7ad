"""PostgreSQL's JDBC driver on the PostgreSQL port."""

import os
import subprocess

from judge import shop_in_postgresql


def printed(program, url):
    command = ["java", "-cp", os.environ["JDBC_JAR"], f"suites/{program}.java", f"jdbc:{url}"]
    return subprocess.check_output(command, text=True).splitlines()


def test_its_metadata_calls_answer_as_on_postgresql(shop, tmp_path):
    lines = printed("JdbcMetadata", f"{shop.postgres_url}/reprise")
    with shop_in_postgresql(tmp_path) as url:
        assert sorted(lines) == sorted(printed("JdbcMetadata", url.replace("ada@", "")))
    assert {"parameter|1|numeric", "type|_int8|2003", "place|reprise|public"} <= set(lines)


def test_it_lists_tables_prepares_queries_and_fetches_in_pages(shop):
    lines = printed("Jdbc", f"{shop.postgres_url}/reprise")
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
