"""A sink posts a view's changes to a server with TLS that often fails."""

import json
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from servers import reprise_server
from waiting import eventually

MAPPING = ["--entity-type", "orders", "--entity-id", "order", "--time", "at"]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.tries.append((self.headers["Idempotency-Key"], body))
        self.server.seen = (self.path, self.headers["Authorization"])
        fails = self.server.is_down or len(self.server.tries) % 3 == 1
        if not fails:
            self.server.taken.append(body)
        self.send_response_only(503 if fails else 204)
        self.end_headers()


@pytest.fixture
def receiver(certificates, store, monkeypatch):
    monkeypatch.setenv("SECRET", "dummy")
    load(store, "O1,5")
    store.run("sql", "CREATE MATERIALIZED VIEW v AS SELECT entity_id, amount FROM orders")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.tries, server.taken, server.is_down = [], [], False
        server.bare = f"https://localhost:{server.server_port}/hook?team=a"
        server.url = f"{server.bare}&password_env=SECRET&ca_file={certificates}/ca.pem"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def load(store, *rows):
    lines = "".join(f"2024-03-15,{row}\n" for row in rows)
    store.run("import", "-", *MAPPING, stdin=f"at,order,amount\n{lines}")


def rows_of(posts):
    rows = Counter()
    for change in (change for post in posts for change in post["changes"]):
        row = (change["entity_id"], change["amount"])
        rows[row] += 1 if change["_change_type"] == "insert" else -1
        assert rows[row] >= 0
    return sorted(rows.elements())


def test_changes_arrive_whole_and_in_order_despite_failures_and_restarts(store, receiver):
    store.run("sync", "v", "--to", receiver.url, "--no-follow")
    load(store, "O1,6", *(f"N{number},1" for number in range(2500)))
    load(store, "O1,7")
    receiver.is_down = True
    assert "503" in store.fail("sync", "v", "--no-follow")
    receiver.is_down = False
    store.run("sync", "v", "--no-follow")

    assert rows_of(receiver.taken) == sorted(store.rows("SELECT * FROM v"))
    parts = [(post["version"], post["part"], post["is_last"]) for post in receiver.taken]
    assert parts == sorted(set(parts))
    assert [is_last for *_, is_last in parts] == [True, False, False, True, True]
    bodies = dict(receiver.tries)
    assert len(bodies) == len(parts)
    assert all(bodies[key] == body for key, body in receiver.tries)
    assert receiver.seen == ("/hook?team=a", "Bearer dummy")


def test_a_server_runs_the_sink(store, receiver):
    store.run("sql", f"CREATE SINK alerts FROM v INTO '{receiver.url}'")
    with reprise_server(store.folder, "--allow-target", receiver.bare.partition("?")[0]):
        eventually(lambda: rows_of(receiver.taken), [("O1", 5)])
        load(store, "O1,6")
        eventually(lambda: rows_of(receiver.taken), [("O1", 6)])


def test_rows_go_only_to_a_receiver_that_is_known(store, receiver):
    assert "certificate" in store.fail("sync", "v", "--to", receiver.bare, "--no-follow")
    with reprise_server(store.folder) as served:
        statement = f"CREATE SINK alerts FROM v INTO '{receiver.bare}'"
        type(store)(served.url).run("sql", statement)
        errors = "SELECT error FROM system.connectors WHERE name = 'alerts'"
        eventually(lambda: "--allow-target" in str(store.rows(errors)), True)
    assert receiver.tries == []
