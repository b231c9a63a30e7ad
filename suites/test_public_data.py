"""Other people's files give the figures that others have published for them."""

import csv
import gzip
import json
import os
import random
import threading
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import duckdb
import pytest

from explain_jobs import REVENUE, hold_back

DATA = Path(os.environ["REPRISE_PUBLIC_DATA"])


def load_twice(store, file, flags):
    [first] = store.run("import", DATA / file, *flags.split())
    [again] = store.run("import", DATA / file, *flags.split()[:2])
    assert (again["appended"], again["duplicates"]) == (0, first["appended"])
    return first["appended"]


def test_online_retail(store):
    flags = "--entity-type sales --entity-id InvoiceNo --time InvoiceDate"
    assert load_twice(store, "online_retail.csv.gz", flags) == 541_909
    assert store.rows("SELECT count(*) FROM sales") == [(25_900,)]
    totals = """
        SELECT count(DISTINCT CustomerID), sum(Quantity * UnitPrice),
               sum(Quantity * UnitPrice) FILTER (WHERE entity_id = '536365') FROM history.sales
    """
    assert store.rows(totals) == [(4_372, Decimal("9747747.934"), Decimal("139.12"))]


def test_late_retail_rows_are_named_with_their_shares(store, tmp_path):
    early, late = hold_back(DATA / "online_retail.csv.gz", tmp_path)
    flags = "--entity-type sales --entity-id InvoiceNo --time InvoiceDate --id line"
    for file in [early, late]:
        store.run("import", file, *flags.split())
    with late.open() as file:
        rows = csv.DictReader(file)
        revenues = {row["line"]: int(row["Quantity"]) * Decimal(row["UnitPrice"]) for row in rows}
    [found] = store.run("explain", REVENUE, "--between", 1, 2)
    ids = {event["position"]: event["event_id"] for event in found["events"]}
    shares = {ids[it["position"]]: it["shares"][1] for row in found["rows"] for it in row["events"]}
    assert shares == {line: revenue for line, revenue in revenues.items() if revenue}
    assert found["exact"] and found["event_count"] == len(shares) < 20


def test_a_branch_of_the_retail_sales_equals_duckdb_on_the_edited_file(store):
    file = DATA / "online_retail.csv.gz"
    flags = "--entity-type sales --entity-id InvoiceNo --time InvoiceDate"
    revenue = "SELECT Country, sum(Quantity * UnitPrice) AS revenue FROM {} GROUP BY 1"
    store.run("import", file, *flags.split())
    store.run("sql", f"CREATE MATERIALIZED VIEW revenue AS {revenue.format('history.sales')}")
    store.run("sql", "CREATE BRANCH trial")
    on_branch = ["--branch", "trial", "--yes"]
    store.run("void", "sales", "--where", "Quantity <= 0", *on_branch)
    dearer = ["--where", "Country = 'France'", "--set", "UnitPrice = UnitPrice * 1.2"]
    store.run("correct", "sales", *dearer, *on_branch)

    rows = f"read_csv('{file}', types = {{InvoiceNo: 'VARCHAR', UnitPrice: 'DECIMAL(18, 3)'}})"
    edited = f"""(SELECT * REPLACE (UnitPrice * if(Country = 'France', 1.2, 1) AS UnitPrice)
                  FROM {rows} WHERE Quantity > 0)"""
    before, after = (dict(duckdb.sql(revenue.format(it)).fetchall()) for it in [rows, edited])
    assert dict(store.rows("FROM revenue VERSION AS OF 'trial'")) == after
    assert dict(store.rows("FROM revenue")) == before

    total = "SELECT sum(revenue) FROM revenue"
    [found] = store.run("explain", total, "--between", 2, "--by", "Country", "--branch", "trial")
    bridge = found["bridge"]
    parts = {part["label"]: part["shares"][0] for part in bridge["parts"]}
    assert parts == {it: after[it] - before[it] for it in before if after[it] != before[it]}
    assert bridge["before"][0] + sum(parts.values()) == bridge["after"][0] == sum(after.values())


PERMITS = (
    "--entity-type cases --id concept:instance --entity-id case:concept:name"
    " --type concept:name --time time:timestamp"
)


def test_permit_applications(store):
    assert load_twice(store, "receipt.csv.gz", PERMITS) == 8_577
    assert store.rows("SELECT count(*) FROM cases") == [(1_434,)]


def test_permit_applications_reach_a_failing_target_whole_and_in_order(store):
    store.run("import", DATA / "receipt.csv.gz", *PERMITS.split())
    arrived, expected, draws = defaultdict(list), defaultdict(list), random.Random(1)

    class Flaky(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            fails = draws.randrange(20) == 0
            if not fails:
                arrived[event["entity_id"]].append(event["event_id"])
            self.send_response_only(503 if fails else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as target:
        target.socket.listen(64)
        threading.Thread(target=target.serve_forever, daemon=True).start()
        store.run("replay", "--concurrency", 32, "--to", f"http://127.0.0.1:{target.server_port}")
        target.shutdown()

    with gzip.open(DATA / "receipt.csv.gz", "rt") as lines:
        rows = list(csv.DictReader(lines))
    for row in sorted(rows, key=lambda row: datetime.fromisoformat(row["time:timestamp"])):
        expected[row["case:concept:name"]].append(row["concept:instance"])
    assert arrived == expected
    assert store.rows("SELECT count(*), sum(attempts) > 8900 FROM runs.run_1") == [(8_577, True)]


def test_phones_on_a_mobile_network(store):
    flags = (
        "--entity-type phones --entity-id S.Device.ID --time S.Client.Detection.Time"
        " --record-time S.Message.received.time.ms --null NA"
    )
    assert load_twice(store, "umts-d1.csv.gz", flags) == 9_600
    assert store.rows("SELECT count(*) FROM phones") == [(8,)]
    out_of_order = """
        SELECT count(*) FROM (
            SELECT business_time, max(business_time) OVER (ORDER BY position) AS highest FROM events
        ) WHERE business_time < highest
    """
    assert store.rows(out_of_order) == [(1_544,)]


def test_wikipedia_edits(store):
    flags = "--entity-type pages --entity-id page --time time"
    assert load_twice(store, "wikiticker.jsonl.gz", flags) == 39_244
    most_edited = store.rows("SELECT event_count FROM pages ORDER BY event_count DESC LIMIT 5")
    assert most_edited == [(33,), (28,), (27,), (21,), (20,)]


@pytest.mark.parametrize(
    ("file", "changes", "left"),
    [
        ("debezium-mysql.jsonl", 16, range(101, 111)),
        ("canal.jsonl", 20, [101, *range(104, 111)]),
        ("maxwell.jsonl", 20, [101, *range(104, 111)]),
    ],
)
def test_captured_changes(store, file, changes, left):
    assert load_twice(store, file, "--entity-type products") == changes
    assert store.rows("SELECT id FROM products ORDER BY id") == [(id,) for id in left]
    years = "SELECT DISTINCT date_part('year', business_time) FROM events"
    assert store.rows(years) == [(2020,)]


@pytest.mark.parametrize("file", ["cloudevent-pubsub.json", "cloudevent-storage.json"])
def test_cloud_events(store, file):
    assert load_twice(store, file, "") == 1
    event = json.loads((DATA / file).read_text())
    stored = store.rows("SELECT event_type, source_system FROM events")
    assert stored == [(event["type"], event["source"])]
