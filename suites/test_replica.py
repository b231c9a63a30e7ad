"""Sources that follow real PostgreSQL and MySQL servers. Those servers say what is right."""

import random
import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
import reprise

from conftest import Store
from databases import ERRORS, MySql, Postgres
from servers import reprise_server
from waiting import eventually

pytestmark = pytest.mark.usefixtures("command_on_path")


@pytest.fixture(scope="module")
def servers(tmp_path_factory, certificates):
    with ExitStack() as lives:
        servers = {it: it(tmp_path_factory.mktemp("db"), certificates) for it in [Postgres, MySql]}
        for server in servers.values():
            lives.enter_context(server.life)
            server.start()
        yield servers


def fresh(server, monkeypatch):
    monkeypatch.setenv("SECRET", "dummy")
    server.use_new_database()
    return server


@pytest.fixture(params=[Postgres, MySql])
def source(request, servers, monkeypatch):
    return fresh(servers[request.param], monkeypatch)


@pytest.fixture
def postgres(servers, monkeypatch):
    return fresh(servers[Postgres], monkeypatch)


@pytest.fixture
def mysql(servers, monkeypatch):
    return fresh(servers[MySql], monkeypatch)


def ingest(store, source, *flags):
    return store.run("ingest", source.url(), "--no-follow", *flags)[0]["appended"]


def check_steps(store, source, tables, steps):
    """A step is one or more statements, and perhaps the number of events that it makes."""
    for step in steps:
        source.run(*(it for it in step if isinstance(it, str)))
        events = ingest(store, source)
        source.require_equal(store, *tables)
        assert isinstance(step[-1], str) or events == step[-1], step


def require_same_from_snapshot_and_log(store, source, definition, rows):
    source.run(f"CREATE TABLE early {definition}", f"CREATE TABLE late {definition}")
    source.run(*(f"INSERT INTO early {row}" for row in rows))
    secure = f"{source.url()}&{source.secure}"
    store.run("ingest", secure, "--no-follow")
    source.run(*(f"INSERT INTO late {row}" for row in rows))
    store.run("ingest", secure, "--no-follow")
    source.require_equal(store, "early", "late")
    early, late = (
        store.rows(f"SELECT entity_id, payload FROM events WHERE {it} ORDER BY 1")
        for it in ["event_type = 'snapshot'", "event_type = 'insert'"]
    )
    assert early == late and len(late) == len(rows)


def test_the_values_of_postgresql(store, postgres):
    postgres.run("CREATE TYPE mood AS ENUM ('ok', 'sad')", "CREATE DOMAIN price AS numeric(9, 2)")
    definition = """(a text, b int2, PRIMARY KEY (b, a), c int8, d numeric(38, 10), e numeric, f float8,
        g bool, h date, i timestamp, j timestamptz, k time, l interval, m uuid, n jsonb, o int[], p bytea,
        q mood, r price, s char(4), "Odd name" inet)"""
    rows = [
        "VALUES ('', 0)",
        r"""VALUES (E'a|b\\"\n\t€😀', -32768, -9223372036854775808, 1234567890123456789012345678.0123456789,
        1.50, 0.1, true, '0001-01-01', '2024-02-29 23:59:59.999999', '1900-03-15 10:00:00.5+01', '24:00',
        '-1 year 3 days 00:00:01.5', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1.10, null]}', '{1,NULL}',
        '\x00ff', 'sad', 12.5, 'ab', '10.0.0.1/8')""",
        "VALUES ('007', 1, 7, -0.0000000001, 123456789012.123456789, -1.5e300, false, '9999-12-31')",
        "(a, b, f, n) VALUES ('null', 2, 5e-324, 'null')",
        "(a, b, f) VALUES ('x', 3, 1.0 / 3)",
    ]
    require_same_from_snapshot_and_log(store, postgres, definition, rows)


def test_the_values_of_mysql(store, mysql):
    definition = """(a varchar(20), b tinyint, PRIMARY KEY (b, a), y year, c mediumint, d mediumint unsigned,
        e bigint unsigned, f decimal(38, 10), g decimal(6, 2) zerofill, h double, i date, j datetime(6),
        k timestamp(3) NULL, l time, m time(6), n json, geo point, o binary(4), p blob,
        q enum('ok', 'süß') CHARACTER SET latin1, r set('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i'), s bit(10),
        t text CHARACTER SET latin1, u char(100), v varchar(5) CHARACTER SET gbk, w int AS (b + 1),
        x int INVISIBLE DEFAULT 5, z smallint unsigned, t1 time(1) DEFAULT '-0:00:01.5',
        t3 time(3) DEFAULT '-10:00:00.125', INDEX ((b * 2)))"""
    rows = [
        "(a, b) VALUES ('', 0)",
        r"""VALUES ('a|b\\"\n€😀', -128, 2155, -8388608, 16777215, 18446744073709551615,
        -1234567890123456789012345678.0123456789, 1.5, 0.1, '1000-01-01', '2024-02-29 23:59:59.999999',
        '2038-01-19 03:14:07.5', '-838:59:59', '-00:00:01.000001', '{"bb": [1.5, null, true], "a": "é\\n", "c": {}}',
        point(1, 2), 'a', x'00ff', 'süß', 'a,i', 513, 'é€', 'x  ', '订单', DEFAULT, 65535, '1:00:00.5', '0:00')""",
        "(a, b, y, f, g, h, r, k) VALUES ('007', 1, 0, 0.0000000001, 0, -1.5e300, '', '1970-01-01 00:00:01')",
        "(a, b, f, n) VALUES ('x', 2, 1000000000, json_array(1.10, 18446744073709551615, now(6) * 0, 1e20))",
        "(a, b, f, n) VALUES ('y', 3, 0, 'null')",
        "(a, b, n) VALUES ('z', 4, '[0.0, 1e14, 1e15, 1234567890123456.5, 1e-15, -1.5e-16]')",
        "(a, b, n) VALUES ('z', 5, json_array(date '2024-03-15', time '-1:00', timestamp '2024-03-15 10:00', x'01'))",
        "(a, b, m) VALUES ('z', 6, '-00:00:00.5')",
    ]
    require_same_from_snapshot_and_log(store, mysql, definition, rows)


def test_changes_of_rows_columns_and_tables(store, source):
    is_postgres = isinstance(source, Postgres)
    retype = "ALTER TABLE t ALTER {} TYPE {}" if is_postgres else "ALTER TABLE t MODIFY {} {}"
    steps = [
        ["CREATE TABLE t (id int PRIMARY KEY, n int, note varchar(9))", 0],
        ["INSERT INTO t VALUES (1, 10, 'a'), (2, 20, 'b'), (3, 30, NULL)", 3],
        ["UPDATE t SET note = NULL WHERE id = 1", "DELETE FROM t WHERE id = 2", 2],
        ["BEGIN", "DELETE FROM t", "ROLLBACK", 0],
        ["UPDATE t SET id = 4 WHERE id = 3", 2],
        ["ALTER TABLE t ADD empty_one date", 0],
        ["ALTER TABLE t ADD flag int DEFAULT 7", 2],
        [retype.format("n", "decimal(9, 2)"), "UPDATE t SET n = n + 0.25 WHERE id = 1"],
        [retype.format("flag", "varchar(5)"), "INSERT INTO t (id, flag) VALUES (5, 'five')"],
        [
            "UPDATE t SET note = 'x'",
            "ALTER TABLE t DROP note",
            "UPDATE t SET n = 1",
            "ALTER TABLE t ADD note int",
        ],
        ["ALTER TABLE t ADD brief int", "UPDATE t SET brief = 1", "ALTER TABLE t DROP brief"],
        ["ALTER TABLE t RENAME COLUMN n TO m"],
        [
            "INSERT INTO t (id) VALUES (6)",
            "TRUNCATE TABLE t",
            "INSERT INTO t (id, m) VALUES (1, 2), (7, 3)",
            8,
        ],
        [
            "ALTER TABLE t DROP "
            + ("CONSTRAINT t_pkey" if is_postgres else "PRIMARY KEY")
            + ", ADD PRIMARY KEY (m, id)"
        ],
        [
            "CREATE TABLE u (id int PRIMARY KEY)",
            "INSERT INTO u VALUES (8)",
            "DROP TABLE t",
            "ALTER TABLE u RENAME TO t",
        ],
    ]
    check_steps(store, source, ["t"], steps)
    assert store.rows("SELECT id, n, m, brief, flag FROM t") == [(8, None, None, None, None)]
    assert store.rows("SELECT count(*) FROM history.t WHERE brief = 1") == [(3,)]
    source.run(
        "CREATE TABLE later (id int PRIMARY KEY)", "INSERT INTO later VALUES (1)", "DROP TABLE t"
    )
    ingest(store, source)
    source.require_equal(store, "later")
    assert store.rows("SELECT count(*) FROM t") == [(0,)]
    store.run("check")


def test_long_values_partitions_and_rows_without_a_key(store, postgres):
    long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"
    setup = [
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, n int, long text, m mood)",
        "CREATE TABLE loose (n int, long text); ALTER TABLE loose REPLICA IDENTITY FULL",
        "CREATE TABLE parted (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (9)",
        "CREATE TABLE high PARTITION OF parted FOR VALUES FROM (9) TO (99)",
        f"INSERT INTO t VALUES (1, 1, {long}, 'ok'); INSERT INTO loose VALUES (1, {long}), (1, {long})",
    ]
    steps = [
        setup,
        ["UPDATE t SET n = 2", 1],
        ["UPDATE t SET id = 2", 2],
        [
            f"INSERT INTO t VALUES (3, 3, {long} || 'x'); UPDATE t SET n = 4; UPDATE t SET id = id + 10"
        ],
        ["ALTER TABLE t ALTER n TYPE int USING n * 2"],
        ["UPDATE t SET n = 0", "ALTER TABLE t ALTER long TYPE text USING NULL"],
        ["ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'"],
        ["INSERT INTO loose SELECT * FROM loose", "UPDATE loose SET n = 2 WHERE ctid = '(0,1)'", 3],
        ["DELETE FROM loose WHERE ctid = (SELECT max(ctid) FROM loose WHERE n = 1)", 1],
        ["ALTER TABLE loose ADD k int DEFAULT 3", "DELETE FROM loose WHERE n = 2"],
        ["INSERT INTO parted VALUES (1), (2), (20)", "UPDATE parted SET id = 21 WHERE id = 2"],
        ["TRUNCATE low", 1],
        [
            "ALTER TABLE parted DETACH PARTITION high; DELETE FROM high WHERE id = 20",
            "ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (9) TO (99)",
        ],
        ["ALTER TABLE t RENAME TO w; UPDATE w SET n = 9; ALTER TABLE w RENAME TO t"],
        [
            "DO $$BEGIN EXECUTE (SELECT format('ALTER PUBLICATION %I DROP TABLE t', pubname) FROM pg_publication); END$$",
            "UPDATE t SET n = 10",
        ],
    ]
    check_steps(store, postgres, ["t", "loose", "parted"], steps)


def test_what_the_binlog_does_not_tell_in_whole_rows(store, mysql):
    setup = [
        "CREATE TABLE p (id int PRIMARY KEY, j json)",
        "CREATE TABLE c (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
        "INSERT INTO p VALUES (1, json_object('a', 1, 'b', repeat('x', 99))), (2, NULL)",
        "INSERT INTO c VALUES (1, 1), (2, 2)",
    ]
    steps = [
        setup,
        ["DELETE FROM p WHERE id = 2", 2],
        ["SET binlog_transaction_compression = ON", "INSERT INTO p VALUES (3, NULL)", 1],
        ["SET binlog_format = STATEMENT", "INSERT INTO p VALUES (4, NULL)", 1],
        ["SET binlog_row_image = MINIMAL", "UPDATE c SET p = 4", 1],
        [
            "SET binlog_row_value_options = PARTIAL_JSON",
            "UPDATE p SET j = json_set(j, '$.a', 2)",
            1,
        ],
        ["XA START 'a'", "INSERT INTO p VALUES (5, NULL)", "XA END 'a'", "XA PREPARE 'a'", 0],
        ["XA COMMIT 'a'", 1],
        ["XA START 'b'", "DELETE FROM c", "XA END 'b'", "XA PREPARE 'b'", "XA ROLLBACK 'b'", 0],
        ["XA START 'c'", "DELETE FROM c", "XA END 'c'", "XA COMMIT 'c' ONE PHASE", 1],
        ["SET gtid_next = 'AUTOMATIC:night'", "INSERT INTO p VALUES (6, NULL)", 1],
        ["FLUSH BINARY LOGS", "CREATE TABLE d (PRIMARY KEY (id)) SELECT id FROM p", 5],
        ["CREATE TABLE e LIKE p", "RENAME TABLE p TO f, e TO p"],
    ]
    check_steps(store, mysql, ["p", "c"], steps)


def test_a_large_transaction_is_one_version(store, postgres):
    steps = [
        ["CREATE TABLE t (id int PRIMARY KEY, note text)"],
        [
            "INSERT INTO t SELECT n, repeat(md5(n::text), 30) FROM generate_series(1, 50000) n",
            50000,
        ],
    ]
    check_steps(store, postgres, ["t"], steps)
    assert store.rows("SELECT count(DISTINCT _version), count(DISTINCT trace_id) FROM events") == [
        (1, 1)
    ]


def test_a_migration_does_not_wait_for_a_snapshot(store, source):
    digits = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, note text)",
        f"CREATE VIEW digits AS {digits}",
        "INSERT INTO t SELECT row_number() OVER (), repeat('x', 200)"
        " FROM digits a, digits b, digits c, digits d, digits e, digits f WHERE f.n < 2",
    )
    if isinstance(source, Postgres):
        reads = """SELECT pid FROM pg_stat_activity WHERE query LIKE 'SELECT "id", "note"%'"""
    else:
        reads = """SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT "id", "note"%'"""
    with ThreadPoolExecutor() as pool:
        events = pool.submit(ingest, store, source)
        eventually(lambda: source.run(reads), bool)
        source.run("ALTER TABLE t ADD n int DEFAULT 1")
        assert events.result() == 200_000
    # A snapshot that had gone on would have rows without the column.
    assert store.rows("SELECT count(n) FROM history.t") == [(200_000,)]


def transfer(mysql, is_done, seed):
    """This is pgbench's usual transaction."""
    dice = random.Random(seed)
    while not is_done.wait(0.1):
        with (
            suppress(*ERRORS),
            closing(mysql.connect()) as connection,
            connection.cursor() as cursor,
        ):
            while not is_done.wait(0.01):
                delta = dice.randint(-5000, 5000)
                cursor.execute("BEGIN")
                for table, rows in [("accounts", 2000), ("tellers", 10), ("branches", 1)]:
                    balance, row = f"{table[0]}balance", dice.randint(1, rows)
                    cursor.execute(
                        f"UPDATE pgbench_{table} SET {balance} = {balance} + {delta} WHERE id = {row}"
                    )
                cursor.execute(f"INSERT INTO pgbench_history (delta) VALUES ({delta})")
                cursor.execute("COMMIT")


def pgbench(postgres, is_done, _):
    while not is_done.wait(0.1):
        postgres.pgbench("--no-vacuum", "--client=2", "--rate=100", "--time=2").wait()


def make_bank(source):
    """Gives the function that keeps it busy."""
    if isinstance(source, Postgres):
        assert source.pgbench("--initialize").wait() == 0
        source.run("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")
        return pgbench
    source.run("CREATE TABLE pgbench_history (id serial PRIMARY KEY, delta int)")
    for table, rows in [("accounts", 2000), ("tellers", 10), ("branches", 1)]:
        values = ", ".join(f"({row}, 0)" for row in range(1, rows + 1))
        source.run(f"CREATE TABLE pgbench_{table} (id int PRIMARY KEY, {table[0]}balance int)")
        source.run(f"INSERT INTO pgbench_{table} VALUES {values}")
    return transfer


def test_the_balances_agree_at_every_version_through_kills_and_changed_columns(store, source):
    work, is_done, dice = make_bank(source), threading.Event(), random.Random(1)
    wider = (
        "ALTER bbalance TYPE bigint" if isinstance(source, Postgres) else "MODIFY bbalance bigint"
    )
    faults = [
        "kill",
        "ALTER TABLE pgbench_tellers ADD region int DEFAULT 3",
        "kill",
        "crash",
        f"ALTER TABLE pgbench_branches {wider}",
        "ALTER TABLE pgbench_history ADD note varchar(9) DEFAULT 'x'",
        "kill",
        "ALTER TABLE pgbench_tellers DROP region",
        "crash",
        "kill",
        "kill",
    ]

    def is_following():
        position = "SELECT log_position FROM system.connectors"
        with suppress(AssertionError):
            return store.rows(position)

    with ThreadPoolExecutor() as pool, ExitStack() as reader:
        try:
            workers = [pool.submit(work, source, is_done, seed) for seed in range(2)]
            time.sleep(1)
            reader.enter_context(store.running("ingest", source.url()))
            eventually(is_following, lambda rows: rows and rows[0][0])
            for fault in faults:
                before = is_following()
                eventually(is_following, lambda now, before=before: now != before)
                time.sleep(dice.uniform(0, 0.5))
                if fault == "kill":
                    reader.close()
                    reader.enter_context(store.running("ingest", source.url()))
                elif fault == "crash":
                    source.crash()
                else:
                    source.run(fault)
        finally:
            is_done.set()
        for worker in workers:
            worker.result()
    ingest(store, source)
    columns = {
        "accounts": "abalance",
        "tellers": "tbalance",
        "branches": "bbalance",
        "history": "delta",
    }
    source.require_equal(store, *(f"pgbench_{table}" for table in columns))

    # The sums are folded here from the events, commit by commit.
    connection, balances, sums = reprise.connect(store.folder), {}, dict.fromkeys(columns, 0)
    parts = [
        f"SELECT _version, position, '{table}', entity_id, event_type, {column} FROM history.pgbench_{table}"
        for table, column in columns.items()
    ]
    at_version = {}
    for version, _, table, row, kind, value in connection.sql(
        " UNION ALL ".join(parts) + " ORDER BY 2"
    ):
        sums[table] -= balances.get((table, row), 0)
        balances[table, row] = 0 if kind == "delete" else value
        sums[table] += balances[table, row]
        at_version[version] = set(sums.values())
    assert len(at_version) > 20
    assert [version for version, totals in at_version.items() if len(totals) > 1] == []
    query = ", ".join(f"(SELECT sum({it}) FROM pgbench_{table})" for table, it in columns.items())
    for version in dice.sample(sorted(at_version), 5):
        assert set(*connection.sql(f"SELECT {query}", known_at=version)) == at_version[version]


def mend_as_told(store, source, url):
    """Runs the statements that the messages give, and returns them."""
    statements = []
    while (
        done := subprocess.run(
            store.command("ingest", url, "--no-follow"), capture_output=True, text=True, check=False
        )
    ).returncode:
        told = re.findall(r"(?m)^    (.*;)", done.stderr)
        assert told and not set(told) & set(statements), done.stderr
        statements += told
        source.run(*(it for line in told for it in line.split("; ")))
        if "restart" in done.stderr:
            source.crash()
    return " ".join(statements)


def test_the_printed_statements_mend_postgresql(store, postgres):
    postgres.run(
        "CREATE USER bob PASSWORD 'dummy'", "CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)"
    )
    postgres.run("CREATE TABLE hidden (id int PRIMARY KEY)", "INSERT INTO hidden VALUES (1)")
    postgres.run(
        "ALTER TABLE hidden ENABLE ROW LEVEL SECURITY", "ALTER SYSTEM SET wal_level = replica"
    )
    postgres.run(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots", "CHECKPOINT"
    )
    postgres.crash()
    told = mend_as_told(store, postgres, postgres.url("bob"))
    for words in [
        "wal_level",
        "REPLICATION",
        "GRANT",
        "BYPASSRLS",
        "IDENTITY FULL",
        "CREATE PUBLICATION",
    ]:
        assert words in told
    postgres.require_equal(store, "t", "hidden")


def test_the_printed_statements_mend_mysql(store, mysql):
    mysql.run("CREATE USER bob IDENTIFIED BY 'dummy'", f"GRANT INSERT ON {mysql.database}.* TO bob")
    mysql.run(
        "CREATE TABLE t (n text CHARACTER SET sjis) ENGINE = MyISAM", "INSERT INTO t VALUES ('円')"
    )
    mysql.run("SET GLOBAL binlog_row_metadata = MINIMAL", "SET GLOBAL gtid_mode = ON_PERMISSIVE")
    told = mend_as_told(store, mysql, mysql.url("bob"))
    for words in [
        "row_metadata",
        "gtid_mode",
        "REPLICATION",
        "SELECT",
        "InnoDB",
        "utf8mb4",
        "PRIMARY KEY",
    ]:
        assert words in told
    mysql.require_equal(store, "t")


def test_a_lost_position_is_an_error_until_a_new_snapshot_is_asked_for(store, source):
    check_steps(
        store,
        source,
        ["t"],
        [["CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)"]],
    )
    older = Store(shutil.copytree(store.folder, store.folder.with_name("older")))
    check_steps(store, source, ["t"], [["DELETE FROM t WHERE id = 1"]])
    if isinstance(source, MySql):
        newest = source.run("FLUSH BINARY LOGS", "SHOW BINARY LOG STATUS")[0][0]
        eventually(
            lambda: len(source.run(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")), 1
        )
    assert "changes are missing" in older.fail("ingest", source.url(), "--no-follow")
    ingest(older, source, "--reset-offsets")
    source.require_equal(older, "t")


def test_a_server_keeps_the_slot_small_and_removes_it_with_the_source(store, postgres):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE busy (note text)")
    slots = "SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE database = current_database()"
    with reprise_server(store.folder, "--allow-target", postgres.url()) as served:
        store = Store(served.url)
        store.run("sql", f"CREATE SOURCE shop FROM '{postgres.url()}' WITH (table = 't')")
        eventually(
            lambda: store.rows("SELECT held_log_bytes >= 0 FROM system.connectors"), [(True,)]
        )
        store.run("sql", "CREATE MATERIALIZED VIEW total AS SELECT sum(id) AS n FROM t")
        postgres.run("INSERT INTO t VALUES (1), (2)")
        eventually(lambda: store.rows("SELECT n FROM total"), [(3,)])
        postgres.run("INSERT INTO busy SELECT repeat('x', 1000) FROM generate_series(1, 60000)")
        more = [
            "INSERT INTO busy SELECT repeat('x', 1000) FROM generate_series(1, 200)",
            "CHECKPOINT",
        ]
        eventually(lambda: postgres.run(*more, slots)[0][0], lambda held: held < 20_000_000)
        assert store.rows("SELECT DISTINCT entity_type FROM events") == [("t",)]
        store.run("sql", "DROP SOURCE shop")
        assert postgres.run(slots) == postgres.run("SELECT FROM pg_publication") == []


def test_other_events_keep_their_entity_type_and_wrong_options_are_refused(store, source):
    source.run("CREATE TABLE orders (id int PRIMARY KEY)", "INSERT INTO orders VALUES (1)")
    mapping = ["--entity-type", "orders", "--entity-id", "id", "--time", "at"]
    store.run("import", "-", *mapping, stdin="id,at,n\nmine,2024-03-15,1")
    assert "'orders'" in store.fail("ingest", source.url(), "--table", "ordres")
    assert "'entity_id'" in store.fail("ingest", source.url(), "--entity-id", "id")
    ingest(store, source, "--table", "orders")
    ingest(store, source, "--name", "second")
    assert store.rows("SELECT entity_id FROM orders") == [("mine",)]
    assert store.rows("SELECT count(DISTINCT entity_type), count(*) FROM events") == [(3, 3)]
