#!/usr/bin/env python3
"""A service to record and to replay into: `service.py PORT`. It takes any POST, until Ctrl-C."""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps({"bytes": len(request), "created_at": str(datetime.now(UTC))}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Service)
print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
with suppress(KeyboardInterrupt):
    server.serve_forever()
