"""Servers on loopback, for the benchmarks and the suites."""

import getpass
import grp
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Served:
    process: "subprocess.Popen[str]"
    url: str
    postgres_url: str


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(
    command: list[str | Path], port: int, log: Path, stop: signal.Signals = signal.SIGINT
) -> Iterator[None]:
    """Runs another server, from when it takes connections.

    After SIGTERM, PostgreSQL would wait for its clients.
    """
    with log.open("a") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            yield
        finally:
            server.send_signal(stop)


def redis_command(folder: Path, port: int) -> list[str | Path]:
    flags = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always"
    return ["redis-server", *flags.split(), "--save", "", "--dir", folder]


def postgres_command(folder: Path, port: int, *settings: str | Path) -> list[str | Path]:
    """Makes a cluster in `folder` with the user `ada`. The settings are those of `initdb`."""
    # PostgreSQL does not run as root.
    user = ["unshare", "--map-user=65534"] if os.geteuid() == 0 else []
    subprocess.run(
        [*user, "initdb", "-D", folder, "-U", "ada", "-E", "UTF8", *settings], check=True
    )
    return [*user, "postgres", "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", ""]


def mysql_command(folder: Path, port: int, statements: str) -> list[str | Path]:
    """Makes a server in `folder`, which runs the statements whenever it starts."""
    server: list[str | Path] = ["mysqld", "--no-defaults", f"--datadir={folder / 'data'}"]
    server += ["--user=root"] if os.geteuid() == 0 else []
    subprocess.run([*server, "--initialize-insecure"], check=True)
    (folder / "start.sql").write_text(statements)
    server += ["--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=OFF"]
    return [*server, f"--socket={folder / 's'}", f"--init-file={folder / 'start.sql'}"]


@contextmanager
def reprise_server(store: Path, *flags: str | Path, port: int = 0) -> Iterator[Served]:
    command = [os.environ["REPRISE"], "serve", "--listen", str(port), "--store", store, *flags]
    log = store.with_suffix(".log")
    with (
        log.open("a") as output,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=output, text=True) as server,
    ):
        try:
            lines = iter(server.stdout or [])
            urls = [next(lines, "").split()[-1:] for _ in range(1 + ("--postgres" in flags))]
            if not urls[-1]:
                raise RuntimeError(log.read_text())
            yield Served(server, urls[0][0], urls[-1][0])
        finally:
            server.terminate()


@contextmanager
def reprise_recorder(store: Path, upstream: str, *more: str) -> Iterator[str]:
    flags = ["--listen", "0", "--upstream", upstream, "--store", str(store), *more]
    command = [os.environ["REPRISE"], "record", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as recorder:
        try:
            yield next(iter(recorder.stdout or [])).split()[-1]
        finally:
            recorder.terminate()
            recorder.communicate()


@contextmanager
def nginx(folder: Path) -> Iterator[str]:
    """One process, which serves the folder `site` and takes anything at /events."""
    port, settings = free_port(), folder / "nginx.conf"
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    settings.write_text(f"""
        user {getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name};
        daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{
            {" ".join(f"{kind}_temp_path {folder}/nginx-{kind};" for kind in kinds)}
            access_log off; keepalive_requests 100000000; gzip on;
            types {{ text/html html; application/json json; }}
            server {{
                listen 127.0.0.1:{port}; root {folder}/site;
                location /events {{ return 200 ok; }}
            }}
        }}
    """)
    with running(["nginx", "-e", "stderr", "-c", settings], port, folder / "nginx.log"):
        yield f"http://127.0.0.1:{port}"
