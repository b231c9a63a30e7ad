"""grpcurl knows the server only by reflection."""

import json
import subprocess

from servers import reprise_server


def grpcurl(served, *arguments, request=None, header=None):
    data = ["-d", json.dumps(request)] if request is not None else []
    data += ["-H", header] if header else []
    address = served.url.removeprefix("http://")
    command = ["grpcurl", "-plaintext", *data, address, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_it_lists_appends_and_reads(store):
    store.run("schema", "add", "crates/model/proto/replay/v1/order.proto")
    payload = {"@type": "type.googleapis.com/replay.v1.OrderStatusChanged", "newStatus": "PAID"}
    entity = {"entityType": "orders", "entityId": "O1"}
    event = {
        "header": {"businessTime": "2024-03-15T10:00:00Z"},
        "metadata": entity,
        "payload": payload,
    }
    with reprise_server(store.folder) as served:

        def call(method, request):
            return grpcurl(served, f"replay.v1.EventStore/{method}", request=request)

        assert "replay.v1.EventStore" in grpcurl(served, "list")
        assert json.loads(grpcurl(served, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
        assert json.loads(call("Append", {"events": [event]}))["answers"][0]["position"] == "1"
        assert json.loads(call("ReadEntity", entity))["event"]["payload"] == payload
        assert '"position": "2"' in call("AppendStream", {"events": [event]})
        assert '"text": "PAID"' in call("GetState", entity)
        query = {
            "sql": "SELECT count(*) FROM events WHERE entity_id = $1",
            "parameters": [{"text": "O1"}],
        }
        assert '"integer": "2"' in call("Query", query)
        assert "Code: NotFound" in call("Subscribe", {"view": "none"})
