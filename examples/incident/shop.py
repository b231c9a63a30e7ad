#!/usr/bin/env python3
"""A shop with logins and an SQLite database, and its payment gateway. Each server prints its URL.

shop.py reset DATABASE                          makes the accounts, each with the password PASSWORD
shop.py serve DATABASE GATEWAY_URL [--fixed]
shop.py gateway
"""

import hashlib
import json
import os
import re
import secrets
import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]
USERS = [f"user{number}" for number in range(20)]
TABLES = {
    "users": "name TEXT PRIMARY KEY, password_hash TEXT",
    "sessions": "token TEXT PRIMARY KEY, user TEXT",
    "orders": "id INTEGER PRIMARY KEY, owner TEXT, cents INTEGER, email TEXT, is_paid INTEGER",
    "invitations": "id INTEGER PRIMARY KEY, order_id INTEGER, guest TEXT, state TEXT",
    "payments": "order_id INTEGER PRIMARY KEY, charge TEXT",
}


class Refused(Exception):
    """Its arguments are a status and a message."""


def hashed(password: str) -> str:
    return hashlib.sha256(password.encode()).hexdigest()


def reset(path: str, passwords: dict[str, str]) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        for name, columns in TABLES.items():
            database.executescript(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({columns})")
        users = [(name, hashed(password)) for name, password in passwords.items()]
        database.executemany("INSERT INTO users VALUES (?, ?)", users)


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, request: Json) -> Json:
        raise NotImplementedError

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        try:
            status, answer = 200, self.answer(request)
        except Refused as refusal:
            status, answer = refusal.args[0], {"error": refusal.args[1]}
        except sqlite3.Error as error:
            status, answer = 500, {"error": str(error)}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.do_POST()

    def log_message(self, *_: object) -> None:
        """The example's own output is easier to follow without a line for each call."""


class Gateway(Service):
    def answer(self, request: Json) -> Json:
        receipt = f"A receipt goes to {request['email']}"
        return {"charge": f"ch_{secrets.token_hex(6)}", "receipt": receipt}


class Shop(Service):
    def setup(self) -> None:
        super().setup()
        self.database = sqlite3.connect(sys.argv[2], isolation_level=None)
        self.database.row_factory = sqlite3.Row
        self.database.execute("PRAGMA synchronous = OFF")

    def finish(self) -> None:
        self.database.close()
        super().finish()

    def row(self, status: int, query: str, *values: object) -> Json:
        rows = self.database.execute(query, values).fetchall()
        if not rows:
            raise Refused(status, "not allowed")
        return dict(rows[0])

    def answer(self, request: Json) -> Json:
        if self.path == "/login":
            return self.log_in(request["user"], request["password"])
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        user = self.row(401, "SELECT user FROM sessions WHERE token = ?", token)["user"]
        number = re.sub(r"\D", "", self.path)
        match re.sub(r"\d+", "N", self.path):
            case "/orders":
                query = "INSERT INTO orders VALUES (NULL, ?, ?, ?, 0) RETURNING id"
                return self.row(400, query, user, request["cents"], request["email"])
            case "/orders/N":
                return self.row(404, "SELECT * FROM orders WHERE id = ?", number)
            case "/invitations":
                return self.invite(user, request["order_id"], request["guest"])
            case "/invitations/N/accept":
                query = "UPDATE invitations SET state = 'accepted' WHERE id = ? AND guest = ?"
                return self.row(404, f"{query} RETURNING id, order_id", number, user)
            case "/orders/N/pay":
                return self.pay(user, number, request["card"])
        raise Refused(404, "no such page")

    def log_in(self, user: str, password: str) -> Json:
        query = "SELECT 1 FROM users WHERE name = ? AND password_hash = ?"
        self.row(401, query, user, hashed(password))
        query = "INSERT INTO sessions VALUES (?, ?) RETURNING token"
        return self.row(500, query, secrets.token_hex(16), user)

    def invite(self, user: str, order_id: int, guest: str) -> Json:
        self.row(404, "SELECT 1 FROM orders WHERE id = ? AND owner = ?", order_id, user)
        query = "INSERT INTO invitations VALUES (NULL, ?, ?, 'open') RETURNING id"
        return self.row(400, query, order_id, guest)

    def pay(self, user: str, order_id: str, card: str) -> Json:
        order = self.row(404, "SELECT * FROM orders WHERE id = ?", order_id)
        if order["owner"] != user:
            query = "UPDATE invitations SET state = 'paid' WHERE order_id = ? AND guest = ?"
            self.row(403, f"{query} AND state = 'accepted' RETURNING id", order_id, user)
        if order["is_paid"]:
            raise Refused(409, "the order is paid")
        charge = self.charge({"cents": order["cents"], "email": order["email"], "card": card})
        self.database.execute("INSERT INTO payments VALUES (?, ?)", (order_id, charge))
        # The bug: a guest's payment leaves the order open, so that its owner is charged as well.
        if order["owner"] == user or "--fixed" in sys.argv:
            self.database.execute("UPDATE orders SET is_paid = 1 WHERE id = ?", (order_id,))
        return {"order_id": order["id"], "charge": charge}

    def charge(self, charge: Json) -> str:
        body = json.dumps({**charge, "nonce": secrets.token_hex(8)}).encode()
        headers = {"Content-Type": "application/json", "traceparent": self.headers["traceparent"]}
        try:
            with urlopen(Request(f"{sys.argv[3]}/charges", body, headers)) as answer:
                return str(json.load(answer)["charge"])
        except HTTPError as error:
            raise Refused(502, "the gateway has failed") from error


if __name__ == "__main__":
    if sys.argv[1] == "reset":
        reset(sys.argv[2], dict.fromkeys(USERS, os.environ["PASSWORD"]))
    else:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Shop if sys.argv[1] == "serve" else Gateway)
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
