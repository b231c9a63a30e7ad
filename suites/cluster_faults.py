"""Three real servers under faults, while clients append, read and follow."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from replay.v1.order_pb2 import OrderStatusChanged
from reprise import Client, new_event

from conftest import Store
from servers import free_port
from waiting import eventually

FAULTS = ["kill"] * 12 + ["wipe"] * 10 + ["stop"] * 6 + ["pause"] * 9 + ["cut"] * 12 + ["log"] * 3


class Wire:
    """Passes connections on to a port. While it is cut, it resets them or lets them hang."""

    def __init__(self, port):
        self.port, self.ends, self.cut_as = port, [], None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                far = socket.socket()
                if self.cut_as == "reset" or far.connect_ex(("127.0.0.1", self.port)):
                    near.close()
                    far.close()
                    continue
                self.ends += [near, far]
                for pair in [(near, far), (far, near)]:
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=pair, daemon=True).start()

    def pump(self, source, target):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                while self.cut_as == "hang":
                    time.sleep(0.05)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self, how):
        self.cut_as = how
        while how == "reset" and self.ends:
            with suppress(OSError):
                self.ends.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut("reset")
        self.listener.close()


class Server:
    def __init__(self, folder, flags, s3_port):
        self.folder, self.flags, self.port = folder, flags, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.wires = [Wire(self.port), Wire(s3_port)]
        self.start()

    def start(self):
        flags = ["--listen", self.port, "--advertise", self.wires[0].url, *self.flags]
        often = ["--archive-every", "2s", "--maintain-every", "7s", "--cache-size", "1MB"]
        environment = {**os.environ, "AWS_ENDPOINT_URL": self.wires[1].url}
        with self.folder.with_suffix(".log").open("a") as log:
            command = Store(self.folder).command("serve", *flags, *often)
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def end(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()

    def is_writer(self):
        with (
            suppress(OSError, HTTPException),
            urlopen(f"{self.url}/v1/status", timeout=2) as answer,
        ):
            return json.load(answer)["cluster"]["is_writer"]

    def close(self):
        self.end()
        for wire in self.wires:
            wire.close()


class Clients:
    def __init__(self, urls):
        self.urls, self.history, self.acknowledged = urls, [], {}
        self.is_done = threading.Event()

    def note(self, is_append, began, result):
        times = {"began": began, "ended": time.monotonic_ns()}
        self.history.append({"is_append": is_append, "result": result, **times})

    def append(self, first):
        """One operation lasts through all the retries of its event."""
        client = Client(",".join(self.urls[first:] + self.urls[:first]), retry_for=300)
        while not self.is_done.wait(0.05):
            event = new_event("orders", f"O{first}", datetime.now(UTC), OrderStatusChanged())
            began = time.monotonic_ns()
            [answer] = client.append([event]).answers
            self.note(True, began, answer.position)
            self.acknowledged[answer.position] = event.header.event_id

    def read(self, url):
        while not self.is_done.wait(0.2):
            began, query = time.monotonic_ns(), b"SELECT count(*) FROM events"
            with suppress(OSError, HTTPException), urlopen(f"{url}/v1/sql", query, 30) as answer:
                self.note(False, began, json.load(answer)["rows"][0][0])


def verdict(history):
    command = ["go", "-C", Path(__file__).with_name("linearizable"), "run", "."]
    return subprocess.check_output(command, input=json.dumps(history), text=True).strip()


def disturb(fault, server, restart_log, chance):
    if fault == "log":
        restart_log()
    elif fault == "pause":
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(chance.uniform(1, 7))
        server.process.send_signal(signal.SIGCONT)
    elif fault == "cut":
        for wire in chance.sample(server.wires, chance.randint(1, 2)):
            wire.cut(chance.choice(["reset", "hang"]))
        time.sleep(chance.uniform(1, 5))
        for wire in server.wires:
            wire.cut(None)
    else:
        server.end(signal.SIGTERM if fault == "stop" else signal.SIGKILL)
        if fault == "wipe":
            shutil.rmtree(server.folder, ignore_errors=True)
        server.start()


def check_under_faults(folder, flags, s3_port, restart_log):
    chance = random.Random(int(os.environ.get("REPRISE_SEED", "1")))
    with ExitStack() as stack:
        servers = [Server(folder / name, flags, s3_port) for name in "abc"]
        for server in servers:
            stack.callback(server.close)
        clients = Clients([server.url for server in servers])
        cluster = Store(",".join(clients.urls))
        eventually(lambda: any(server.is_writer() for server in servers), True)
        cluster.run("sql", "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM events")
        followed = stack.enter_context((folder / "followed.jsonl").open("w"))
        tail = subprocess.Popen(cluster.command("tail", "--after", "0"), stdout=followed)
        stack.callback(tail.kill)
        pool = stack.enter_context(ThreadPoolExecutor(6))
        stack.callback(clients.is_done.set)
        work = [pool.submit(clients.append, first) for first in range(3)]
        work += [pool.submit(clients.read, url) for url in clients.urls]
        for fault in chance.sample(FAULTS, len(FAULTS)):
            writers = [server for server in servers if server.is_writer() and chance.random() < 0.7]
            disturb(fault, chance.choice(writers or servers), restart_log, chance)
            # A server that cannot reach the log as it starts ends, and its supervisor starts it again.
            for server in servers:
                if server.process.poll() is not None:
                    assert server.process.returncode == 1
                    server.start()
            before = len(clients.acknowledged)
            eventually(lambda: len(clients.acknowledged), lambda now, then=before: now > then + 10)
        clients.is_done.set()
        for each in work:
            each.result()

        expected = sorted(clients.acknowledged.items())
        assert len(expected) == sum(it["is_append"] for it in clients.history)
        for server in servers:
            eventually(server.is_writer, lambda answer: answer is not None)
            store = Store(server.url)
            assert store.rows("SELECT position, event_id FROM events ORDER BY 1") == expected
            assert store.rows("SELECT n FROM total") == [(len(expected),)]
        cluster.run("check", "--views", "--repair")
        printed = Path(followed.name)
        eventually(lambda: printed.read_text().count("\n"), lambda count: count >= len(expected))
        lines = printed.read_text().splitlines()
        assert [json.loads(line)["event_id"] for line in lines] == [id for _, id in expected]

    logs = "".join(server.folder.with_suffix(".log").read_text() for server in servers)
    takeovers = logs.count("is the writer now")
    print(f"{len(FAULTS)} faults, {takeovers} takeovers, {len(clients.history)} operations")
    assert takeovers > 15 and "panicked" not in logs
    assert verdict(clients.history) == "Ok"
    last_read = next(it for it in reversed(clients.history) if not it["is_append"])
    last_read["result"] -= 20
    assert verdict(clients.history) == "Illegal"
