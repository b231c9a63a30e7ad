"""The Go, Python and Rust producers."""

import base64
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from replay.v1.order_pb2 import OrderStatusChanged
from reprise import Client, Producer, RepriseError, new_event

from servers import free_port, reprise_server

EVENTS = 20_000


def go(package, *arguments):
    return subprocess.check_output(
        ["go", "-C", "clients/go", "run", package, *arguments], text=True
    )


@pytest.fixture(autouse=True)
def schema(store):
    store.run("schema", "add", "crates/model/proto/replay/v1/order.proto")


def test_generated_go_alone_sends_a_payload_that_sql_reads_and_that_stays_unchanged(store):
    with reprise_server(store.folder) as served:
        sent = bytes.fromhex(go("./internal/drive", served.url))
    assert store.rows("SELECT entity_id, old_status, new_status FROM orders") == [
        ("ORD-2024-001", "PENDING", "PAID")
    ]
    [event] = store.run("replay")
    assert base64.b64decode(event["payload"]["@bytes"]) == sent


def test_the_three_examples_send_the_same_event(store):
    rust = Path(os.environ["REPRISE"]).parent / "examples" / "producer"
    with reprise_server(store.folder) as served:
        others = [[sys.executable, "clients/python/examples/order.py"], [rust]]
        printed = [subprocess.check_output([*command, served.url], text=True) for command in others]
        assert [go("./examples/order", served.url), *printed] == ["stored at position 1\n"] * 3


def test_a_producer_can_write_to_a_branch(store):
    store.run("sql", 'CREATE BRANCH "März"')
    event = new_event("orders", "O1", datetime.now(UTC), OrderStatusChanged(new_status="PAID"))
    with reprise_server(store.folder) as served:
        Client(served.url, branch="März").append([event])
        with pytest.raises(RepriseError, match="no branch 'April'"):
            Client(served.url, branch="April").append([event])
    assert store.rows("SELECT count(*) FROM events") == [(0,)]
    assert store.rows("SELECT count(*) FROM events VERSION AS OF 'März'") == [(1,)]


def many_in_go(url):
    """Nothing listens at the first address."""
    url = f"http://127.0.0.1:{free_port()},{url}"
    return [int(line) for line in go("./internal/drive", url, str(EVENTS)).split()]


def many_in_python(url):
    def event(number):
        change = OrderStatusChanged(changed_at_unix=number)
        return new_event("orders", "" if number == 17 else "O1", datetime.now(UTC), change)

    with pytest.raises(RepriseError, match="entity"), Producer(Client(url)) as producer:
        sent = [producer.send(event(number)) for number in range(EVENTS)]
    return [number for number, pending in enumerate(sent) if pending.exception()]


@pytest.mark.parametrize("many", [many_in_go, many_in_python])
def test_batches_outlive_a_killed_server_and_only_the_bad_event_fails(store, many):
    port = free_port()
    with ThreadPoolExecutor() as pool:
        with reprise_server(store.folder, port=port) as served:
            failed = pool.submit(many, served.url)
            while store.run("status")[0]["events"] < 100 and not failed.done():
                time.sleep(0.01)
            served.process.kill()
        with reprise_server(store.folder, port=port):
            assert failed.result() == [17]
    stored = store.rows("SELECT changed_at_unix FROM history.orders ORDER BY position")
    assert stored == [(number,) for number in range(EVENTS) if number != 17]
    assert store.run("status")[0]["version"] < EVENTS / 10


def behind_in_go(url):
    return go("./internal/drive", url, "behind").splitlines()


def behind_in_python(url):
    with pytest.raises(RepriseError), Producer(Client(url)) as producer:
        sent = []
        for event_id, entity in [("a", "O1"), ("taken", "O1"), ("b", "O2"), ("c", "O1")]:
            event = new_event("orders", entity, datetime.now(UTC), OrderStatusChanged())
            event.header.event_id = event_id
            sent.append(producer.send(event))
    return [str(pending.exception()) for pending in sent]


@pytest.mark.parametrize("behind", [behind_in_go, behind_in_python])
def test_the_events_behind_a_failed_one_fail_with_it(store, behind):
    mapping = ["--entity-type", "orders", "--entity-id", "order", "--time", "at", "--id", "id"]
    store.run("import", "-", *mapping, stdin="id,order,at\ntaken,O9,2024-03-15\n")
    port = free_port()
    with ThreadPoolExecutor() as pool, socket.create_server(("127.0.0.1", port)) as holding:
        errors = pool.submit(behind, f"http://127.0.0.1:{port}")
        # The first try is kept waiting, so that all four are queued when the server answers.
        with holding, holding.accept()[0]:
            time.sleep(0.5)
        with reprise_server(store.folder, port=port):
            assert "behind the event" in errors.result()[3] and "taken" in errors.result()[3]
    assert store.rows("SELECT event_id FROM events ORDER BY 1") == [("a",), ("b",), ("taken",)]


def test_the_generated_code_is_current(tmp_path):
    subprocess.run(["clients/generate", tmp_path / "made"], check=True)
    made = [path for path in (tmp_path / "made").rglob("*") if path.is_file()]
    assert len(made) == 9
    for path in made:
        assert path.read_text() == ("clients" / path.relative_to(tmp_path / "made")).read_text()
