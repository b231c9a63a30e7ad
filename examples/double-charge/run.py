#!/usr/bin/env python3
"""Records a shop that charges one order twice, reproduces that, and shows that a fix works."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

HERE = Path(__file__).resolve().parent
BUILT = ["cargo", "run", "--quiet", "--manifest-path", str(HERE.parents[1] / "Cargo.toml"), "--"]
REPRISE = [os.environ["REPRISE"]] if "REPRISE" in os.environ else BUILT
SERVICES = [sys.executable, str(HERE / "services.py")]


def shown(arguments: str) -> list[str]:
    print(f"$ reprise {arguments}", flush=True)
    return [*REPRISE, *shlex.split(arguments)]


def reprise(arguments: str, expected: str, status: int = 0) -> None:
    done = subprocess.run(shown(arguments), stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout, flush=True)
    if done.returncode != status or expected not in done.stdout:
        raise SystemExit(f"expected the exit status {status} and {expected!r}")


@contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(iter(server.stdout or [])).split()[-1]
        finally:
            server.terminate()
            server.communicate()


def record() -> None:
    print("1. Record three orders. The broker delivers the event of ORD-2 twice.\n")
    recorder = "record --listen 0 --entity orders=body:order"
    with (
        serving([*SERVICES, "gateway"]) as gateway,
        serving(shown(f"{recorder} --upstream {gateway} --dependency gateway")) as outbound,
        serving([*SERVICES, "orders", outbound]) as orders,
        serving(shown(f"{recorder} --upstream {orders}")) as inbound,
    ):
        for number, name in [(1, "ada"), (2, "bo"), (3, "cy"), (2, "bo")]:
            event = {"event_id": f"e{number}", "order": f"ORD-{number}", "cents": 1250 * number}
            body = json.dumps({**event, "email": f"{name}@shop.example"}).encode()
            urlopen(
                Request(f"{inbound}/events", body, {"Content-Type": "application/json"})
            ).close()


def replay(name: str, *build: str, charges: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        mock = f"127.0.0.1:{free.getsockname()[1]}"
    with serving([*SERVICES, "orders", f"http://{mock}", *build]) as orders:
        flags = f"--mock gateway={mock} --match-ignore nonce --mask email --name {name}"
        reprise(f"replay --entity orders/ORD-2 --to {orders} {flags}", "0 unmatched")
    query = f"SELECT count(*) AS charges FROM runs.{name} WHERE dependency = 'gateway'"
    reprise(f'sql "{query}" --format csv', f"charges\n{charges}\n")


with tempfile.TemporaryDirectory() as folder:
    os.environ["REPRISE_STORE"] = folder
    record()
    print("\n2. Replay ORD-2 into the same build. Reprise stands in for the gateway.\n")
    replay("bug", charges=2)
    reprise("diff bug", "recording and bug agree")
    print("3. Replay it into the fixed build, and compare.\n")
    replay("fixed", "--fixed", charges=1)
    reprise("diff bug fixed", "differ on 1 of 2 events", status=3)
    print("The one difference is the second charge, which the fixed build does not make.")
