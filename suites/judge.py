"""A real PostgreSQL that holds the store of the fixture `shop`, to judge Reprise's answers by."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from servers import free_port, postgres_command, running
from waiting import eventually

SHOP = """
    CREATE TABLE orders (
        entity_id text, event_count bigint, first_business_time timestamptz, event_type text,
        business_time timestamptz, position bigint, _version bigint,
        status text, amount numeric, gift boolean);
    INSERT INTO orders (entity_id, event_count, business_time, position, status, amount, gift)
    VALUES ('O1', 2, '2024-03-16 09:00Z', 3, 'PAID', 12345678901234567890.25, false),
        ('O2', 1, '2024-03-15 11:00Z', 2, 'Zoë''s', -0.05, NULL);
    CREATE TABLE events ();
    CREATE SCHEMA history CREATE TABLE orders ();
    CREATE SCHEMA system;
    CREATE SCHEMA entities;
    CREATE MATERIALIZED VIEW counts AS SELECT count(*) AS n FROM orders;
    ALTER SCHEMA public OWNER TO ada
"""


@contextmanager
def shop_in_postgresql(folder: Path) -> Iterator[str]:
    """Gives the URL of its database, which is named `reprise` as the store's is."""
    port = free_port()
    command = postgres_command(folder / "data", port, "--locale", "C")
    with running([*command, "--timezone=UTC", "--fsync=off"], port, folder / "log"):
        server = f"postgresql://ada@127.0.0.1:{port}"
        ask = ["pg_isready", "-qd", f"{server}/postgres"]
        eventually(lambda: subprocess.run(ask, check=False).returncode, 0)
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute("CREATE DATABASE reprise")
        with psycopg.connect(f"{server}/reprise") as connection:
            connection.execute(SHOP)
        yield f"{server}/reprise"
