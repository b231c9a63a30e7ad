"""psql and psycopg on the PostgreSQL port."""

import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg
import pytest

from servers import reprise_server

LARGE = Decimal("12345678901234567890.25")


def psql(served, *commands):
    flags = [flag for command in commands for flag in ("-c", command)]
    command = ["psql", served.postgres_url, "-XAtq", "-v", "ON_ERROR_STOP=1", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_psql_runs_time_clauses_and_lists_tables(shop):
    past = "SELECT status, business_time FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 18:30'"
    assert psql(shop, "SET TIME ZONE 'Asia/Shanghai'", past) == [
        "PENDING|2024-03-15 18:00:00.250+08:00"
    ]
    assert psql(shop, "SELECT count(*) FROM events VERSION AS OF 1; SELECT n FROM counts") == [
        "2",
        "2",
    ]
    assert psql(shop, r"\dt") == ["public|events|table|reprise", "public|orders|table|reprise"]
    assert psql(shop, r"\dt history.*") == ["history|orders|table|reprise"]
    assert psql(shop, r"\dm") == ["public|counts|materialized view|reprise"]
    assert "history|reprise" in psql(shop, r"\dn")
    assert {"amount|numeric|||", "gift|boolean|||"} <= set(psql(shop, r"\d orders"))
    assert psql(shop, r"\d counts") == ["n|bigint|||"]


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_reads_and_sends_each_type(shop, binary):
    with psycopg.connect(shop.postgres_url) as connection:
        cursor = connection.cursor(binary=binary)
        query = "SELECT position, business_time, status, amount, gift, tags FROM history.orders"
        assert cursor.execute(f"{query} ORDER BY 1").fetchall() == [
            (
                1,
                datetime(2024, 3, 15, 10, 0, 0, 250000, UTC),
                "PENDING",
                Decimal("64.80"),
                True,
                None,
            ),
            (2, datetime(2024, 3, 15, 11, tzinfo=UTC), "Zoë's", Decimal("-0.05"), None, None),
            (3, datetime(2024, 3, 16, 9, tzinfo=UTC), "PAID", LARGE, False, None),
        ]
        mark = "%b" if binary else "%t"
        moment = datetime(2024, 3, 15, 10, 30, tzinfo=UTC)
        for value in [
            7,
            -(2**40),
            0.1,
            float("inf"),
            True,
            "it's $1",
            None,
            moment,
            LARGE,
            Decimal("-0.00012"),
            Decimal(10000),
        ]:
            assert cursor.execute(f"SELECT {mark}", [value]).fetchall() == [(value,)]
        assert cursor.execute(f"SELECT CAST({mark} AS DATE)", [moment.date()]).fetchall() == [
            (date(2024, 3, 15),)
        ]
        state = f"SELECT status FROM orders FOR BUSINESS_TIME AS OF {mark} WHERE entity_id = {mark}"
        # From the sixth time on it is prepared.
        for _ in range(8):
            assert cursor.execute(state, [moment, "O1"]).fetchall() == [("PENDING",)]
        assert cursor.execute(
            f"SELECT count(*) FROM events VERSION AS OF {mark}", [1]
        ).fetchall() == [(2,)]


def test_psycopg_lists_tables_and_goes_on_after_an_error(shop):
    with psycopg.connect(shop.postgres_url) as connection:
        notices = []
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        with pytest.raises(psycopg.errors.UndefinedTable, match="orders"):
            connection.execute("SELECT * FROM ordres WHERE 1 = %s", [1])
        connection.execute("CREATE TAG before")
        connection.rollback()
        assert "nothing was rolled back" in notices[-1]
        tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
        assert connection.execute(f"{tables} ORDER BY 1").fetchall() == [
            ("counts",),
            ("events",),
            ("orders",),
        ]
        assert connection.execute(
            "SELECT count(*) FROM orders WHERE entity_id = ANY(%b)", [["O1", "O9"]]
        ).fetchall() == [(1,)]


def test_tls_is_required_once_it_is_set_up(store, tmp_path):
    chain, key, token = tmp_path / "chain.pem", tmp_path / "key.pem", tmp_path / "token"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-out", chain, "-keyout", key], check=True)
    token.write_text("dummy")
    flags = ["--tls-certificate", chain, "--tls-key", key, "--token", f"read=file:{token}"]
    with reprise_server(store.folder, "--postgres", "0", *flags) as served:
        with psycopg.connect(
            served.postgres_url, password="dummy", sslmode="verify-full", sslrootcert=str(chain)
        ) as connection:
            assert connection.execute("SELECT 1").fetchall() == [(1,)]
        with pytest.raises(psycopg.OperationalError, match="wants TLS"):
            psycopg.connect(served.postgres_url, password="dummy", sslmode="disable")
