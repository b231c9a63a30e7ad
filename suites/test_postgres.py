"""psql and psycopg on the PostgreSQL port."""

import asyncio
import re
import subprocess
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal

import asyncpg
import connectorx
import psycopg
import pytest
import sqlalchemy

from conftest import Store
from judge import shop_in_postgresql
from servers import Served, reprise_server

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


OWN_TABLES = "c.relnamespace = 'public'::regnamespace"
CATALOG_QUERIES = [
    f"""SELECT c.relname, i.inhparent FROM pg_catalog.pg_class c
        LEFT JOIN pg_catalog.pg_inherits i ON i.inhrelid = c.oid WHERE {OWN_TABLES}""",
    f"""SELECT c.relname, count(i.indexrelid) FROM pg_catalog.pg_index i
        RIGHT JOIN pg_class c ON i.indrelid = c.oid WHERE {OWN_TABLES} GROUP BY 1""",
    f"""SELECT c.relname, (SELECT count(*) FROM pg_catalog.pg_trigger t WHERE t.tgrelid = c.oid)
        FROM pg_catalog.pg_class c WHERE {OWN_TABLES}
        AND NOT EXISTS (SELECT 1 FROM pg_catalog.pg_constraint k WHERE k.conrelid = c.oid)""",
    "SELECT count(*), (SELECT 7) FROM pg_catalog.pg_policy WHERE polrelid IN (SELECT 1)",
    "SELECT enumlabel FROM pg_catalog.pg_enum UNION ALL SELECT 'one'",
    "SELECT count(*) FROM pg_extension WHERE extname = 'postgis'",
    "SELECT count(*) FROM information_schema.table_constraints WHERE table_name = 'orders'",
    "SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = 'orders'::regclass AND attnum > 8",
    "SELECT attname FROM pg_attribute WHERE attrelid = 'pg_am'::regclass AND attnum IN (1, 2)",
    """SELECT attrelid::regclass, atttypid::pg_catalog.regtype FROM pg_catalog.pg_attribute
        WHERE attrelid IN ('public.orders'::regclass, '"counts"'::regclass) AND attnum > 0""",
    "SELECT 'history.orders'::regclass, 'ORDERS'::regclass::text, 'pg_class'::regclass::oid",
    "SELECT 'int'::regtype, 'timestamptz[]'::regtype::oid, 0::regclass, 99999::regclass",
    "SELECT to_regtype('int'), to_regtype('hstore'), to_regtype('date')::oid",
    "SELECT pg_table_is_visible('history.orders'::regclass), pg_table_is_visible(99999)",
    "SELECT pg_get_userbyid(99999), format_type(99999, NULL), array_to_string(current_schemas(true), ' ')",
    """SELECT oid, format_type(oid, NULL) FROM pg_type
        WHERE oid < 10000 AND typrelid = 0 AND typname !~ '^_pg_'""",
    "SELECT setting FROM pg_catalog.pg_settings WHERE name = 'max_index_keys'",
    "SELECT to_regclass('orders'), to_regclass('nothing'), to_regclass('reprise.history.orders')",
    "SELECT oid, typreceive::oid FROM pg_type WHERE typinput = 'pg_catalog.int8in'::regproc",
    "SELECT typname FROM pg_type WHERE typsend = 0 AND typname IN ('aclitem', 'int8')",
    "SELECT proname FROM pg_type t JOIN pg_proc p ON p.oid = t.typreceive WHERE typname = 'date'",
    "SELECT DISTINCT proname, prokind FROM pg_proc WHERE proname IN ('sum', 'lag', 'quote_ident')",
    """SELECT DISTINCT r.ev_class::regclass, d.refobjid::regclass, d.deptype FROM pg_rewrite r
        JOIN pg_depend d ON d.objid = r.oid AND d.classid = 'pg_rewrite'::regclass
        WHERE r.ev_class = 'counts'::regclass""",
    "SELECT relname FROM pg_stat_user_tables WHERE schemaname = 'public'",
    "SELECT word, catcode, quote_ident(word) FROM pg_get_keywords()",
    """SELECT has_table_privilege('orders', 'INSERT, SELECT'), has_table_privilege(99999, 'SELECT'),
        has_table_privilege(current_user, 'counts'::regclass, 'select'),
        has_schema_privilege('history', 'USAGE'), has_schema_privilege('public', 'CREATE')""",
    "SELECT current_setting('max_identifier_length'), set_config('DateStyle', 'ISO, MDY', false)",
    "SELECT pg_type_is_visible(25), pg_collation_is_visible(950), pg_type_is_visible(99999)",
]


@pytest.fixture(scope="module")
def judge(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The URL of a real PostgreSQL with the same tables."""
    with shop_in_postgresql(tmp_path_factory.mktemp("postgres")) as url:
        yield url


def printed(url: str, command: str) -> list[str]:
    """What psql prints, in any order, and with Reprise's name for the owner."""
    done = subprocess.run(
        ["psql", url, "-XAc", command], capture_output=True, text=True, check=False
    )
    assert "ERROR" not in done.stderr, f"{command}: {done.stderr}"
    return sorted(re.sub(r"\bada\b", "reprise", done.stdout + done.stderr).splitlines())


def test_psql_describes_the_store_as_it_does_postgresql(shop: Served, judge: str) -> None:
    for command in [
        r"\d",
        r"\d orders",
        r"\d counts",
        r"\d+ orders",
        r"\dt",
        r"\dt history.*",
        r"\dm",
        r"\dn",
        r"\di",
        r"\dv",
        r"\ds",
    ]:
        assert printed(shop.postgres_url, command) == printed(judge, command), command
    assert psql(shop, r"\l") == ["reprise|reprise|UTF8|libc|C|C|||"]
    assert psql(shop, r"\du") == ["reprise|"]


def test_the_catalog_gives_postgresqls_rows(shop: Served, judge: str) -> None:
    with psycopg.connect(shop.postgres_url) as ours, psycopg.connect(judge) as theirs:

        def compare(query: str) -> None:
            rows = [sorted(map(repr, it.execute(query).fetchall())) for it in (ours, theirs)]
            assert rows[0] == [row.replace("'ada'", "'reprise'") for row in rows[1]], query
            assert rows[0], query

        for query in CATALOG_QUERIES:
            compare(query)
        # Every column that is there has PostgreSQL's values, but for oids and a view's text.
        for table, condition in {
            "pg_class c": OWN_TABLES,
            "pg_attribute": "attrelid = 'orders'::regclass AND attnum > 0",
            "pg_type": "oid < 10000 AND typrelid = 0 AND typname !~ '^_pg_'",
            "pg_tables": "schemaname = 'public'",
            "pg_matviews": "true",
            "pg_am": "true",
            "pg_tablespace": "true",
            "pg_collation": "collname = 'C'",
            "information_schema.columns": "table_schema = 'public' AND table_name = 'orders'",
        }.items():
            names = [it.name for it in ours.execute(f"SELECT * FROM {table}").description]
            own = {"attrelid", "reltoastrelid", "reltype", "definition"}
            if table == "pg_class c":
                own.add("oid")
            compare(f"SELECT {', '.join(sorted(set(names) - own))} FROM {table} WHERE {condition}")
        # Every table has PostgreSQL's columns in their order, and an empty one has all of them.
        listed = "SELECT table_schema || '.' || table_name FROM information_schema.tables"
        in_catalog = "table_schema IN ('pg_catalog', 'information_schema')"
        for (table,) in ours.execute(f"{listed} WHERE {in_catalog}").fetchall():
            query = f"SELECT * FROM {table}"
            if table == "pg_catalog.pg_settings":
                query += " WHERE name = 'max_index_keys'"
            own, all = ([it.name for it in on.execute(query).description] for on in (ours, theirs))
            is_empty = not ours.execute(query).fetchall()
            assert own == [name for name in all if is_empty or name in own], table


@pytest.mark.parametrize(
    "query, cause",
    [
        ("SELECT 1 FROM pg_catalog.pg_class LEFT JOIN pg_catalog.pg_locks ON false", "pg_locks"),
        ("SELECT (SELECT count(*) FROM pg_catalog.pg_cast)", "pg_cast"),
        ("SELECT count(*) FROM pg_stat_activity", "pg_stat_activity"),
        ("SELECT relfilenode FROM pg_catalog.pg_class", "relfilenode"),
        ("SELECT setting FROM pg_catalog.pg_settings WHERE name = 'work_mem'", "pg_settings"),
        ("SELECT 'nothing'::regclass", "no table 'nothing'"),
        ("SELECT 'pg_cast'::pg_catalog.regclass", "no table 'pg_cast'"),
        ("SELECT * FROM (SELECT oid::regclass FROM pg_class) t", "Cast it on to text"),
        ("SELECT 'nothing'::pg_catalog.regproc", "no function 'nothing'"),
        ("SELECT current_setting('work_mem')", "no setting 'work_mem'"),
        ("SELECT set_config('TimeZone', 'Asia/Tokyo', false)", "Use SET"),
        ("SELECT has_table_privilege('orders', 'READ')", "no privilege 'read'"),
        ("SELECT has_table_privilege('ada', 'orders', 'SELECT')", "no role 'ada'"),
        ("SELECT format_type(1043, 14)", "modifier"),
    ],
)
def test_what_the_catalog_lacks_is_an_error(store: Store, query: str, cause: str) -> None:
    store.run("sql", "ALTER ENTITY orders SET (delete_on = 'Gone')")
    assert cause in store.fail("sql", query)


def test_a_table_keeps_its_oid_while_others_come(store):
    ask = "SELECT oid FROM pg_class WHERE relname = 'events'"
    store.run("sql", "ALTER ENTITY orders SET (delete_on = 'Gone')")
    before = store.rows(ask)
    store.run("sql", "CREATE VIEW another AS SELECT 1")
    assert len(before) == 1
    assert store.rows(ask) == before


def test_a_token_that_reads_is_told_that_it_may_not_write(store, tmp_path):
    (tmp_path / "token").write_text("dummy")
    flags = ["--postgres", "0", "--token", f"read=file:{tmp_path / 'token'}"]
    with (
        reprise_server(store.folder, *flags) as served,
        psycopg.connect(served.postgres_url, password="dummy") as connection,
    ):
        ask = "SELECT has_schema_privilege('public', 'CREATE'), has_table_privilege('events', 'INSERT')"
        assert connection.execute(ask).fetchall() == [(False, False)]


ODD_ROWS = r"""SELECT * FROM (VALUES (1, 'a,"b"|', 1.50, DATE '2024-03-15'), (2, '', NULL, NULL),
    (3, 'x' || chr(10) || chr(9) || '\', -0.05, NULL), (4, NULL, 0.00, NULL)) t(n, "a,b", amount, day) ORDER BY 1"""


def answers(url, script):
    """Gives the rows, the tag or the failure of each statement."""
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in script.split(";"):
            try:
                done = connection.execute(statement)
                yield statement, done.fetchall() if done.description else done.statusmessage
            except psycopg.Error:
                yield statement, "fails"


@pytest.mark.parametrize(
    "script",
    [
        """SAVEPOINT a; BEGIN; SAVEPOINT a; SAVEPOINT "B"; SAVEPOINT c; ROLLBACK TO "B"; RELEASE SAVEPOINT "B";
        ROLLBACK WORK TO SAVEPOINT A; RELEASE c; ROLLBACK""",
        f"""DECLARE c CURSOR FOR SELECT 1; BEGIN; DECLARE c NO SCROLL CURSOR FOR {ODD_ROWS}; FETCH c; MOVE 1 IN c;
        FETCH FORWARD 5 FROM c; FETCH ALL c; DECLARE h CURSOR WITH HOLD FOR {ODD_ROWS}; COMMIT; FETCH c;
        FETCH 2 h; FETCH -1 c; CLOSE h; CLOSE h; CLOSE ALL""",
        """SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY; CREATE VIEW v AS SELECT 1; BEGIN;
        SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SHOW transaction_isolation; SHOW transaction_read_only;
        COMMIT; SHOW transaction_isolation; RESET ALL; SHOW default_transaction_read_only""",
        """SET application_name TO 'Ada L'; SHOW application_name; SET search_path = public, "$user"; SET ROLE NONE;
        SET SESSION TIMEZONE TO 'Europe/Berlin'; SHOW timezone; SHOW max_identifier_length; UNLISTEN *;
        SET statement_timeout = 'soon'; SET statement_timeout = 300; SHOW statement_timeout;
        SELECT count(*) FROM generate_series(1, 100000) a(x), generate_series(1, 100000) b(y) WHERE x % 7 < y % 5;
        SET statement_timeout TO DEFAULT; SHOW statement_timeout""",
    ],
)
def test_savepoints_cursors_and_settings_answer_as_in_postgresql(shop, judge, script):
    assert list(answers(shop.postgres_url, script)) == list(answers(judge, script))


def test_the_search_path_decides_what_a_name_finds(shop, judge):
    script = """SET search_path = "history"; SHOW search_path; SELECT 1 FROM counts; SELECT n FROM public.counts;
        SELECT current_schema(), 'orders'::regclass, 'public.orders'::regclass, to_regclass('counts');
        SET search_path = history, public; SELECT n FROM counts; SELECT orders.gift FROM public.orders WHERE NOT gift;
        SELECT relnamespace::regnamespace FROM pg_class WHERE relname = 'orders' AND pg_table_is_visible(oid);
        WITH orders AS (SELECT 7) SELECT * FROM orders; RESET search_path; SELECT count(*) FROM orders"""
    assert list(answers(shop.postgres_url, script)) == list(answers(judge, script))
    script = """CREATE VIEW present AS SELECT * FROM orders; SET search_path = history, public;
        SELECT count(*) FROM orders; SELECT count(*) FROM orders VERSION AS OF 1; SELECT count(*) FROM present;
        CREATE VIEW unclear AS SELECT * FROM orders"""
    found = [answer for _, answer in answers(shop.postgres_url, script)]
    assert found[2:] == [[(3,)], [(2,)], [(2,)], "fails"]


def test_what_would_have_no_effect_is_refused(shop):
    script = """SET search_path = nowhere, public; SET DateStyle = 'German, MDY'; SET extra_float_digits = 0;
        DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT 1; DECLARE c CURSOR WITH HOLD FOR CREATE TAG t"""
    assert {answer for _, answer in answers(shop.postgres_url, script)} == {"fails"}


@pytest.mark.parametrize(
    "options", ["", "CSV HEADER", "(FORMAT csv, DELIMITER '|', NULL 'x')", "(DELIMITER ',')"]
)
def test_copy_writes_the_bytes_that_postgresql_does(shop, judge, options):
    def copied(url):
        with (
            psycopg.connect(url) as connection,
            connection.cursor().copy(f"COPY ({ODD_ROWS}) TO STDOUT {options}") as copy,
        ):
            return b"".join(map(bytes, copy))

    assert copied(shop.postgres_url) == copied(judge)


def test_other_drivers_read_by_cursors_pools_and_binary_copies(shop):
    query, expected = (
        "SELECT status, amount FROM orders ORDER BY 2",
        [("Zoë's", Decimal("-0.05")), ("PAID", LARGE)],
    )
    with psycopg.connect(shop.postgres_url) as connection, connection.cursor("named") as cursor:
        assert (
            list(cursor.execute(f"SELECT * FROM ({query}) t WHERE amount > %s", [0]))
            == expected[1:]
        )
    assert psql(shop, "COPY counts (n) TO STDOUT") == ["2"]
    # The large amount is beyond the decimals of connectorx.
    table = connectorx.read_sql(shop.postgres_url, f"{query} LIMIT 1", return_type="arrow")
    assert [tuple(row.values()) for row in table.to_pylist()] == expected[:1]
    for driver in ["psycopg", "psycopg2"]:
        engine = sqlalchemy.create_engine(shop.postgres_url.replace("://", f"+{driver}://"))
        with engine.connect() as connection, connection.begin_nested():
            assert connection.execute(sqlalchemy.text(query)).all() == expected
        assert "orders" in sqlalchemy.inspect(engine).get_table_names()
        engine.dispose()

    async def through_pool():
        async with asyncpg.create_pool(shop.postgres_url, min_size=1, max_size=1) as pool:
            return [list(map(tuple, await pool.fetch(query))) for _ in range(2)]

    assert asyncio.run(through_pool()) == [expected] * 2
