"""gRPC by grpcurl, and WebSockets by Python's `websockets`, through the recorder and back."""

import json
import secrets
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from servers import free_port, reprise_recorder, reprise_server

EVENT = {
    "header": {"eventId": "e1", "businessTime": "2024-03-15T10:00:00Z"},
    "metadata": {"entityType": "users", "entityId": "ada@mail.test"},
}


def grpcurl(url, method, request, *flags):
    command = ["grpcurl", "-plaintext", *flags, "-d", json.dumps(request)]
    command += [url.removeprefix("http://"), f"replay.v1.EventStore/{method}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    return done.stdout + done.stderr


@contextmanager
def in_background(server):
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"
    finally:
        server.shutdown()
        thread.join()


def service(answer):
    """An HTTP service that answers with what `answer` makes of a call's headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = answer(self.headers).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return in_background(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def post(url):
    with urlopen(Request(url, method="POST")) as answer:
        return answer.read().decode()


def test_the_calls_of_grpcurl_pass_and_replay(store, tmp_path):
    with (
        reprise_server(tmp_path / "live") as live,
        reprise_recorder(store.folder, live.url) as recorder,
    ):
        token = ["-H", "authorization: Bearer 0123456789abcdef"]
        assert '"position": "1"' in grpcurl(recorder, "Append", {"events": [EVENT]}, *token)
        assert "ada@mail.test" in grpcurl(recorder, "ReadEntity", EVENT["metadata"])
        assert "Code: NotFound" in grpcurl(recorder, "Subscribe", {"view": "none"})
    assert "0123456789abcdef" not in str(store.rows("SELECT payload FROM events"))

    with reprise_server(tmp_path / "test") as test:
        [receipt] = store.run("replay", "--to", test.url.replace("http", "grpc"), "--name", "r")
        assert receipt["delivered"] == receipt["selected"] > 3
        assert "ada@mail.test" in grpcurl(test.url, "ReadEntity", EVENT["metadata"])
    statuses = (
        "SELECT status, recorded_status FROM runs.r WHERE path LIKE '/replay%' ORDER BY sequence"
    )
    assert store.rows(statuses) == [(0, 0), (0, 0), (5, 5)]

    case = tmp_path / "grpc.case"
    store.run("case", "save", "--fails-when", "status = 13", "--out", case)
    with reprise_server(tmp_path / "masked") as masked:
        store.run("case", "run", case, "--to", masked.url)
        ids = grpcurl(masked.url, "Query", {"sql": "SELECT entity_id FROM events"})
        assert "@example.com" in ids and "ada@" not in ids


def test_a_mock_answers_grpcurl(store, tmp_path):
    schema = ["-import-path", "crates/model/proto", "-proto", "replay/v1/service.proto"]

    def ask(headers):
        flags = [*schema, "-H", f"traceparent: {headers['traceparent']}"]
        appended = grpcurl(dependency, "Append", {"events": [EVENT]}, *flags)
        return appended + grpcurl(dependency, "Subscribe", {"view": "none"}, *flags)

    with service(ask) as url:
        with (
            reprise_server(tmp_path / "live") as live,
            reprise_recorder(store.folder, live.url, "--dependency", "log") as dependency,
            reprise_recorder(store.folder, url) as recorder,
        ):
            recorded = post(recorder)
        assert '"position": "1"' in recorded and "Code: NotFound" in recorded
        dependency = f"127.0.0.1:{free_port()}"
        store.run("replay", "--to", url, "--mock", f"log={dependency}", "--name", "r")
    assert store.rows("SELECT answer FROM runs.r WHERE outcome = 'delivered'") == [(recorded,)]


def chat(greeting):
    def talk(socket):
        socket.send(json.dumps({"hello": greeting, "nonce": secrets.token_hex(4)}))
        for message in socket:
            socket.send([message[:2], message[2:]])

    return in_background(serve(talk, "127.0.0.1", 0))


def converse(url, messages, **options):
    with connect(url.replace("http", "ws") + "/chat", proxy=None, **options) as socket:
        heard = [socket.recv()]
        for message in messages:
            socket.ping()
            socket.send(message)
            heard.append(socket.recv())
        return heard


MESSAGES = ['{"password": "open sesame", "n": 1}', "plain ünïcode", b"\0\xff" * 40_000]


def test_a_websocket_is_stored_replayed_and_compared(store, monkeypatch):
    with chat("old") as url:
        with reprise_recorder(store.folder, url) as recorder:
            assert converse(recorder, MESSAGES)[1:] == MESSAGES
        [(payload,)] = store.rows("SELECT payload FROM events")
        assert "sesame" not in str(payload) and "<><><><" in str(payload)
        monkeypatch.setenv("PASSWORD", "another")
        store.run("replay", "--to", url, "--name", "old", "--secret", "password=env:PASSWORD")
    store.run("diff", "old", "--ignore", "nonce")
    with chat("new") as url:
        store.run("replay", "--to", url, "--name", "new")
    [difference] = store.run("diff", "new", "--ignore", "nonce", format="json", status=3)
    assert [field["field"] for field in difference["fields"]] == ["answer $[*].hello"]


def test_a_mock_takes_its_turns_and_notices_another_message(store):
    def ask(headers):
        trace = {"traceparent": headers["traceparent"]}
        try:
            return repr(converse(dependency, messages, additional_headers=trace))
        except ConnectionClosed:
            return "closed"

    messages = MESSAGES[1:2] * 2
    with service(ask) as url:
        with (
            chat("old") as live,
            reprise_recorder(store.folder, live, "--dependency", "chat") as dependency,
            reprise_recorder(store.folder, url) as recorder,
        ):
            recorded = post(recorder)
        dependency = f"http://127.0.0.1:{free_port()}"
        replay = ["replay", "--to", url, "--mock", f"chat={dependency.removeprefix('http://')}"]
        store.run(*replay, "--name", "same")
        messages = [MESSAGES[1], "something else"]
        store.run(*replay, "--name", "other", status=3)
    assert store.rows("SELECT answer FROM runs.same WHERE outcome = 'delivered'") == [(recorded,)]
    [(error,)] = store.rows("SELECT error FROM runs.other WHERE outcome = 'unmatched'")
    assert "something else" in error
