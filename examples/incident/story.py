#!/usr/bin/env python3
"""Records a day in a shop, finds the few calls behind a double charge, and proves the fix."""

import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import shop
from customers import Customer, Day, customers

HERE = Path(__file__).resolve().parent
BUILT = ["cargo", "run", "--quiet", "--manifest-path", str(HERE.parents[1] / "Cargo.toml"), "--"]
REPRISE = [os.environ["REPRISE"]] if "REPRISE" in os.environ else BUILT
SHOP = [sys.executable, str(HERE / "shop.py")]
CASE = Path("double-charge.case")
FLAGS = "--reset ./reset-db.sh --secret password=env:PASSWORD"


def shown(arguments: str) -> list[str]:
    print(f"$ reprise {arguments}", flush=True)
    return [*REPRISE, *shlex.split(arguments)]


def reprise(arguments: str, status: int = 0) -> str:
    done = subprocess.run(shown(arguments), stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout, flush=True)
    require(done.returncode == status, f"the exit status {status}")
    return done.stdout


def require(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"expected {what}")


@contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(iter(server.stdout or [])).split()[-1]
        finally:
            server.terminate()
            server.communicate()


def record(everyone: list[Customer]) -> None:
    shop.reset("live.db", {customer.user: customer.password for customer in everyone})
    entities = "--entity orders=path:/orders/{id} --entity orders=body:order_id"
    with (
        serving([*SHOP, "gateway"]) as gateway,
        serving(shown(f"record --listen 0 --upstream {gateway} --dependency gateway")) as outbound,
        serving([*SHOP, "serve", "live.db", outbound]) as live,
        serving(shown(f"record --listen 0 --upstream {live} {entities}")) as inbound,
    ):
        Day(inbound, everyone).run()


def minimize(mock: str) -> None:
    with serving([*SHOP, "serve", "test.db", f"http://{mock}"]) as old:
        mocks = f"--mock gateway={mock} --match-ignore nonce --linger 0s"
        bug = f"--capture id --fails-when 'status = 500' --out {CASE}"
        said = reprise(f"minimize --to {old} {FLAGS} {mocks} {bug}")
        found = re.search(r"with 7 of 2000 events, after (\d+) trials", said)
        require(found and int(found[1]) <= 150, "5 calls and 2 logins, within 150 trials")
        reprise(f"case run {CASE} --to {old} {FLAGS}", status=3)


def search_for_leaks(everyone: list[Customer]) -> None:
    text = CASE.read_text().lower()
    for it in everyone:
        numbers = [re.sub(r"\D", "", number) for number in [it.phone, it.card]]
        values = [*it.name.split(), it.email, it.phone, it.card, *numbers, it.password, it.token]
        for value in [*values, os.environ["PASSWORD"]]:
            require(
                not re.search(rf"\b{re.escape(value.lower().lstrip('+'))}\b", text), f"no {value}"
            )
    print("It has no customer's name, address, number, password or token.\n")


def prove(mock: str, everyone: list[Customer]) -> None:
    with serving([*SHOP, "serve", "test.db", f"http://{mock}", "--fixed"]) as fixed:
        reprise(f"case run {CASE} --to {fixed} {FLAGS}")
        reprise(f"case run {CASE} --to {fixed} {FLAGS} --accept")
        require("expected.status = 409" in CASE.read_text(), "the new answer in the case")
        reprise(f"case run {CASE} --to {fixed} {FLAGS} --junit cases.xml")
    search_for_leaks(everyone)


def main() -> None:
    everyone = customers()
    with socket.create_server(("127.0.0.1", 0)) as free:
        mock = f"127.0.0.1:{free.getsockname()[1]}"
    os.environ.update(REPRISE_STORE="recording", PASSWORD="only for tests")
    Path("reset-db.sh").write_text(f"#!/bin/sh\nexec {shlex.join(SHOP)} reset test.db\n")
    Path("reset-db.sh").chmod(0o755)
    print("1. Record a day of the live shop.\n")
    record(everyone)
    print("\n2. Find the fewest calls that make a test copy answer with 500.\n")
    minimize(mock)
    search_for_leaks(everyone)
    print("3. Run the case on the fixed build, which answers the second payment with 409.\n")
    prove(mock, everyone)
    print(CASE.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
