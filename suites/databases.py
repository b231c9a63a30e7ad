"""Real PostgreSQL and MySQL servers that a source follows, and their rows beside ours."""

import os
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime

import psycopg
import pymysql
import reprise

from servers import free_port, mysql_command, postgres_command, running
from waiting import eventually

ERRORS = (psycopg.Error, pymysql.Error)


class Server:
    """`ada` may do everything. The URL names a database that each test gets anew."""

    def __init__(self, folder, certificates):
        self.folder, self.port, self.life = folder, free_port(), ExitStack()
        self.command = self.make(certificates)
        self.secure = f"tls=true&ca_file={certificates}/ca.pem"
        self.databases = 0

    def start(self):
        self.life.enter_context(running(self.command, self.port, self.folder / "log", self.KILL))
        eventually(self.is_ready, True)

    def is_ready(self):
        with suppress(*ERRORS):
            return self.run("SELECT 1") == [(1,)]

    def crash(self):
        self.life.close()
        self.start()

    def use_new_database(self):
        self.databases += 1
        self.run(f"CREATE DATABASE shop{self.databases}")
        self.database = f"shop{self.databases}"

    def url(self, user="ada"):
        return f"{self.SCHEME}://{user}@localhost:{self.port}/{self.database}?password_env=SECRET"

    def run(self, *statements):
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def require_equal(self, store, *tables):
        for table in tables:
            columns = self.columns(table)
            theirs = self.run(f"SELECT {', '.join(columns.values())} FROM {table}")
            names = ", ".join(f'"{name}"' for name in columns)
            ours = reprise.connect(store.folder).sql(f"SELECT {names} FROM {table}")
            theirs, ours = (Counter(tuple(map(plain, row)) for row in it) for it in [theirs, ours])
            differences = [list(it)[:2] for it in [theirs - ours, ours - theirs]]
            assert differences == [[], []], f"{table}: {differences}"


def plain(value):
    is_zoned = isinstance(value, datetime) and value.tzinfo
    return value.astimezone(UTC).replace(tzinfo=None) if is_zoned else value


class Postgres(Server):
    SCHEME, KILL, database = "postgres", signal.SIGQUIT, "postgres"
    TYPED = frozenset(
        {
            "bool",
            "int2",
            "int4",
            "int8",
            "numeric",
            "float8",
            "date",
            "timestamp",
            "timestamptz",
        }
    )

    def make(self, certificates):
        (self.folder / "password").write_text("dummy")
        flags = ["-A", "scram-sha-256", "--pwfile", self.folder / "password"]
        command = postgres_command(self.folder / "data", self.port, *flags)
        command += ["-l", f"--ssl_cert_file={certificates}/server.pem"]
        command += [f"--ssl_key_file={certificates}/server.key", "--max_replication_slots=40"]
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(
                "wal_level = logical\ndatestyle = 'iso, dmy'\ntimezone = 'Asia/Kolkata'\n"
            )
        return command

    def address(self):
        return f"postgres://ada:dummy@127.0.0.1:{self.port}/{self.database}"

    def connect(self):
        return psycopg.connect(self.address(), autocommit=True)

    def columns(self, table):
        """Gives for each column how to ask for it: as a typed value, or as the text that it prints."""
        query = (
            "SELECT column_name, udt_name FROM information_schema.columns WHERE table_name = '{}'"
        )
        text = """CASE WHEN num_nulls("{0}") = 0 THEN format('%s', "{0}") END"""
        return {
            name: (f'"{name}"' if kind in self.TYPED else text.format(name))
            for name, kind in self.run(query.format(table))
        }

    def pgbench(self, *flags):
        output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(["pgbench", *flags, self.address()], env=os.environ, **output)


class MySql(Server):
    SCHEME, KILL, database = "mysql", signal.SIGKILL, "mysql"

    def make(self, certificates):
        start = "CREATE USER IF NOT EXISTS ada IDENTIFIED BY 'dummy';\n"
        start += "GRANT ALL ON *.* TO ada WITH GRANT OPTION;\n"
        command = mysql_command(self.folder, self.port, start)
        command += [f"--ssl-cert={certificates}/server.pem", f"--ssl-key={certificates}/server.key"]
        return [*command, "--binlog-row-metadata=FULL", "--default-time-zone=+05:30"]

    def connect(self):
        account = {"user": "ada", "password": "dummy", "database": self.database}
        utc = "SET time_zone = '+00:00'"
        return pymysql.connect(
            host="127.0.0.1", port=self.port, autocommit=True, init_command=utc, **account
        )

    def columns(self, table):
        query = "SELECT column_name, data_type FROM information_schema.columns"
        query += f" WHERE table_schema = database() AND table_name = '{table}'"
        forms = {
            "time": "replace(CAST(CAST({} AS TIME(6)) AS CHAR), '.000000', '')",
            "bit": "{} + 0",
        }
        forms |= dict.fromkeys(
            ["binary", "varbinary", "blob", "point"], r"concat('\\x', lower(hex({})))"
        )
        return {name: forms.get(kind, "{}").format(f"`{name}`") for name, kind in self.run(query)}
