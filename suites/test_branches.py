"""Each interface reads and writes a branch, and none takes an unknown one for the main line."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psycopg
import pytest

from test_grpc import grpcurl

COUNT = "SELECT n FROM counts"
EVENT = {"entity_type": "orders", "entity_id": "O9", "business_time": "2024-03-17T10:00:00Z"}


@pytest.fixture(autouse=True)
def branch(shop, store):
    """The main line has two orders, and the branch has one."""
    store.run("sql", "CREATE BRANCH trial")
    store.run("void", "orders", "--where", "entity_id = 'O2'", "--branch", "trial", "--yes")


def counts(store):
    return store.rows("SELECT m.n, t.n FROM counts m, counts VERSION AS OF 'trial' t")


def post(url, body, **headers):
    headers["Content-Type"] = "application/json"
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def test_http(shop, store):
    post(f"{shop.url}/v1/events?branch=trial", [EVENT, {**EVENT, "entity_id": "O10"}])
    assert counts(store) == [(2, 3)]
    answer = post(f"{shop.url}/v1/sql", {"sql": COUNT}, **{"Reprise-Branch": "trial"})
    assert answer["rows"] == [[3]]
    assert urlopen(f"{shop.url}/v1/entities/orders/O9?branch=trial").status == 200
    for path in ["entities/orders/O9", "entities/orders/O1?branch=trail"]:
        with pytest.raises(HTTPError, match="404"):
            urlopen(f"{shop.url}/v1/{path}")
    with pytest.raises(HTTPError, match="404"):
        post(f"{shop.url}/v1/events?branch=trail", [EVENT])
    with urlopen(f"{shop.url}/v1/subscribe?after=3&follow=false&branch=trial") as events:
        assert events.read().count(b'"entity_id"') == 3
    assert counts(store) == [(2, 3)]


def test_grpc(shop, store):
    def call(method, request, branch):
        method = f"replay.v1.EventStore/{method}"
        return grpcurl(shop, method, request=request, header=f"reprise-branch: {branch}")

    event = {
        "header": {"businessTime": EVENT["business_time"]},
        "metadata": {"entityType": "orders", "entityId": "O9"},
    }
    assert '"integer": "1"' in call("Query", {"sql": COUNT}, "trial")
    assert '"position": "5"' in call("AppendStream", {"events": [event]}, "trial")
    assert "no branch 'trail'" in call("Append", {"events": [event]}, "trail")
    assert counts(store) == [(2, 2)]


def test_postgres(shop):
    with psycopg.connect(shop.postgres_url, autocommit=True) as connection:
        connection.execute("SET BRANCH trial")
        assert connection.execute(COUNT, prepare=True).fetchall() == [(1,)]
        with pytest.raises(psycopg.Error, match="no branch 'trail'"):
            connection.execute("SET BRANCH trail")
        connection.execute("SET BRANCH main")
        assert connection.execute(COUNT, prepare=True).fetchall() == [(2,)]
    with psycopg.connect(shop.postgres_url, options="-c branch=trial") as connection:
        assert connection.execute(COUNT).fetchall() == [(1,)]
    with pytest.raises(psycopg.Error, match="no branch 'trail'"):
        psycopg.connect(shop.postgres_url, options="-c branch=trail")


def test_the_commands_through_a_server(shop, store):
    remote = type(store)(shop.url)
    correction = ["--where", "amount > 0", "--set", "amount = 1", "--yes"]
    remote.run("correct", "orders", *correction, "--branch", "trial")
    total = "SELECT sum(amount) AS total FROM history.orders"
    assert remote.run("sql", total, "--branch", "trial") == [{"total": 2}]
    assert remote.run("sql", f"SET BRANCH trial; {total}")[-1] == {"total": 2}
    assert [event["event_id"] for event in remote.run("replay", "--branch", "trial")] == ["1", "3"]
    assert remote.run("compare", "trial") == store.run("compare", "trial")
    assert "no branch 'trail'" in remote.fail("sql", total, "--branch", "trail")
    assert "--yes" in remote.fail("branch", "apply", "trial")
    remote.run("branch", "apply", "trial", "--yes")
    assert store.run("sql", total) == [{"total": 2}]


@pytest.mark.parametrize(
    "command",
    [
        "erase --entity orders/O1 --yes",
        "maintain",
        "check",
        "close march --before 2024-04-01",
        "sync counts --to http://127.0.0.1:1",
        "tail --consumer billing",
    ],
)
def test_a_command_for_the_whole_store_refuses_a_branch(store, command):
    assert "branch" in store.fail(*command.split(), "--branch", "trial").replace("--branch ", "")
    assert counts(store) == [(2, 1)]
