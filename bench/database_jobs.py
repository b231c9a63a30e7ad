"""Catching up with a database beside Debezium, and filling a DataFrame beside its usual sources."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pandas
import psycopg
import pymysql
from reprise import connect

import workload
from measure import Run, medians, report, reprise, require_same
from servers import free_port, mysql_command, postgres_command, running
from store_jobs import Inputs

ROWS = 1_000_000
TABLE = """CREATE TABLE orders (id int PRIMARY KEY, customer int, status varchar(20), amount decimal(12, 2),
    placed date, note varchar(80))"""
Execute = Callable[[str], object]


def start_postgres(stack: ExitStack, folder: Path, port: int) -> psycopg.Connection:
    command = postgres_command(folder / "data", port, "-A", "trust")
    stack.enter_context(running([*command, "--wal_level=logical"], port, folder / "log"))
    while True:
        with suppress(psycopg.OperationalError):
            address = f"postgres://ada@127.0.0.1:{port}/postgres"
            return stack.enter_context(psycopg.connect(address, autocommit=True))
        time.sleep(0.1)


def start_mysql(stack: ExitStack, folder: Path, port: int) -> Execute:
    start = (
        "CREATE DATABASE shop;\nCREATE USER ada IDENTIFIED BY 'dummy';\nGRANT ALL ON *.* TO ada;\n"
    )
    command = [*mysql_command(folder, port, start), "--binlog-row-metadata=FULL", "--sync-binlog=0"]
    stack.enter_context(running(command, port, folder / "log", signal.SIGKILL))
    connection = pymysql.connect(
        host="127.0.0.1", port=port, user="ada", password="dummy", database="shop", autocommit=True
    )
    return connection.cursor().execute


def change_rows(execute: Execute, first: int) -> None:
    """Inserts rows and then updates them, 50 in a transaction."""
    for start in range(first, first + ROWS // 2, 50):
        values = (
            f"({n}, {n % 9973}, 'NEW', {n % 50000 / 100}, '2024-03-15', 'parcel {n * 7919}')"
            for n in range(start, start + 50)
        )
        execute(f"INSERT INTO orders VALUES {', '.join(values)}")
        execute(f"UPDATE orders SET status = 'PAID' WHERE id BETWEEN {start} AND {start + 49}")


def debezium(settings: Path, last: int) -> tuple[Run, float]:
    """Runs until the row `last` is paid. Also gives the seconds from its first change on."""
    command = ["java", "-XX:+UseParallelGC", "-cp", os.environ["DEBEZIUM_JARS"]]
    command += [str(Path(__file__).with_name("DebeziumCount.java")), str(settings), str(last)]
    began = time.perf_counter()
    changes, streaming, ended = subprocess.check_output(
        command, text=True, stderr=subprocess.DEVNULL
    ).split()[-3:]
    seconds = time.perf_counter() - began - (time.time() - float(ended))
    return Run(seconds, 0, [[changes]]), float(streaming)


def catch_up(inputs: Inputs) -> None:
    """A million changes in the log of PostgreSQL and of MySQL, beside Debezium's embedded engine."""
    os.environ["BENCH_PASSWORD"] = "dummy"
    for system, database in [("postgres", "postgres"), ("mysql", "shop")]:
        folder, port = Path(tempfile.mkdtemp(dir=inputs.folder)), free_port()
        connector = "postgresql.Postgres" if system == "postgres" else "mysql.MySql"
        settings = folder / "debezium.properties"
        settings.write_text(f"""
            name=shop
            topic.prefix=shop
            connector.class=io.debezium.connector.{connector}Connector
            offset.storage.file.filename={folder}/offsets
            schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
            schema.history.internal.file.filename={folder}/history
            database.hostname=127.0.0.1
            database.port={port}
            database.user=ada
            database.password=dummy
            database.dbname={database}
            database.server.id=7
            database.connectionTimeZone=UTC
            plugin.name=pgoutput
            include.schema.changes=false
            max.batch.size=8192
            max.queue.size=32768
            poll.interval.ms=5
        """)
        url = f"{system}://ada@127.0.0.1:{port}/{database}?password_env=BENCH_PASSWORD"
        ingest = partial(reprise, folder / "store", "ingest", url, "--no-follow")
        with ExitStack() as stack:
            execute: Execute = (
                start_mysql(stack, folder, port)
                if system == "mysql"
                else start_postgres(stack, folder, port).execute
            )
            execute(TABLE)
            execute("INSERT INTO orders (id, status) VALUES (0, 'PAID')")
            ingest()
            debezium(settings, 0)
            change_rows(execute, 1)
            ours, (theirs, streaming) = ingest(), debezium(settings, ROWS // 2)
            require_same(system, [ours.rows[0][:1]], theirs.rows)
            report(system, ours, "Debezium", theirs)
            print(
                f"  Debezium from its first change on: {streaming:.1f} s, ratio {streaming / ours.seconds:.2f}"
            )
            snapshot = reprise(folder / "other", "ingest", url, "--no-follow")
            print(f"  a snapshot of {ROWS // 2:,} rows: {snapshot.seconds:.1f} s")


def frames(inputs: Inputs) -> None:
    """A million rows of 20 columns into pandas, beside psycopg and beside DuckDB in the same process."""
    os.environ["PATH"] = os.path.dirname(os.environ["REPRISE"]) + os.pathsep + os.environ["PATH"]
    kinds = {
        "n": "(hash(i, {0}) % 1000000)::BIGINT",
        "d": "(hash(i, {0}) % 100000 / 100)::DECIMAL(18, 2)",
        "t": "'item ' || hash(i, {0}) % 5000",
    }
    columns = {f"{kind}{n}": kinds[kind].format(n) for n, kind in enumerate("nt" * 7 + "d" * 4)}
    types = {"n": "bigint", "d": "numeric(18, 2)", "t": "text"}
    folder, duck = Path(tempfile.mkdtemp(dir=inputs.folder)), workload.connect()
    duck.execute(
        "CREATE TABLE wide AS SELECT 'E' || i AS entity_id, TIMESTAMPTZ '2024-03-15 00:00:00Z' + INTERVAL (i) SECOND AS business_time,"
        f" {', '.join(f'{value} AS {name}' for name, value in columns.items())} FROM range({ROWS}) t(i)"
    )
    duck.execute(f"COPY wide TO '{folder}/wide.csv'")
    store = connect(folder / "store")
    store.import_file(folder / "wide.csv", "wide", entity_id="entity_id", time="business_time")
    query = f"SELECT entity_id, business_time, {', '.join(columns)} FROM "

    def timed(read: Callable[[], pandas.DataFrame]) -> Run:
        began = time.perf_counter()
        frame = read()
        seconds = time.perf_counter() - began
        return Run(
            seconds, 0, [[str(frame.shape), str(frame["n0"].sum()), f"{frame['d17'].sum():.0f}"]]
        )

    with ExitStack() as stack:
        postgres = start_postgres(stack, folder, free_port())
        definitions = ", ".join(f"{name} {types[name[0]]}" for name in columns)
        postgres.execute(
            f"CREATE TABLE wide (entity_id text, business_time timestamptz, {definitions})".encode()
        )
        postgres.execute(f"COPY wide FROM '{folder}/wide.csv' CSV HEADER; ANALYZE".encode())

        def through_psycopg() -> pandas.DataFrame:
            rows = postgres.execute(f"{query} wide".encode(), binary=True).fetchall()
            return pandas.DataFrame(rows, columns=["entity_id", "business_time", *columns])

        reads = [
            lambda: store.sql(f"{query} history.wide").to_pandas(),
            through_psycopg,
            lambda: duck.sql(f"{query} wide").df(),
            lambda: (
                duck.sql(f"{query} wide").to_arrow_table().to_pandas(types_mapper=pandas.ArrowDtype)
            ),
        ]
        ours, *peers = medians(inputs.repeats, *(partial(timed, read) for read in reads))
    for name, theirs in zip(
        ["psycopg", "DuckDB's df()", "DuckDB through Arrow"], peers, strict=True
    ):
        require_same(name, ours.rows, theirs.rows)
        report("to pandas", ours, name, theirs)
