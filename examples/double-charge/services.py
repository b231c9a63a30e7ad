"""A payment gateway, and an order service that charges through it. Each prints its URL.

services.py gateway
services.py orders GATEWAY_URL [--fixed]
"""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

Json = dict[str, object]


class Service(BaseHTTPRequestHandler):
    def answer(self, request: Json) -> Json:
        raise NotImplementedError

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(self.answer(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """The example's own output is easier to follow without a line for each call."""


class Gateway(Service):
    def answer(self, request: Json) -> Json:
        return {"charge": f"ch_{uuid.uuid4().hex[:8]}", "cents": request["cents"]}


handled_events: set[object] = set()


class Orders(Service):
    def answer(self, request: Json) -> Json:
        # The bug: a broker may deliver an event again, and only the fixed build notices.
        if not ("--fixed" in sys.argv and request["event_id"] in handled_events):
            self.charge(request)
            handled_events.add(request["event_id"])
        return {"order": request["order"], "status": "PAID"}

    def charge(self, event: Json) -> None:
        charge = {name: event[name] for name in ["order", "cents", "email"]}
        body = json.dumps({**charge, "nonce": uuid.uuid4().hex}).encode()
        headers = {"Content-Type": "application/json", "traceparent": self.headers["traceparent"]}
        urlopen(Request(f"{sys.argv[2]}/charges", body, headers)).close()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Gateway if sys.argv[1] == "gateway" else Orders)
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
