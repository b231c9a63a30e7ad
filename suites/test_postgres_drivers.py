"""Python's drivers on the PostgreSQL port. Each must get what it gets from a real PostgreSQL."""

import asyncio
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import connectorx
import psycopg
import pytest
import sqlalchemy

from judge import shop_in_postgresql

NOON = datetime(2024, 3, 15, 12, tzinfo=UTC)
DAY = timedelta(days=1)
PAID = "CREATE VIEW paid AS SELECT entity_id, amount FROM orders WHERE status = 'PAID'"
# The judge has no values in the other columns.
COLUMNS = "entity_id, event_count, business_time, status, amount, gift"


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with shop_in_postgresql(tmp_path_factory.mktemp("postgres")) as url:
        with psycopg.connect(url) as connection:
            connection.execute(PAID)
        yield url


@pytest.fixture
def ours(shop):
    url = f"{shop.postgres_url}/reprise"
    with psycopg.connect(url) as connection:
        connection.execute(PAID)
    return url


def reflected(url, driver):
    engine = sqlalchemy.create_engine(url.replace("://", f"+{driver}://"))
    inspector = sqlalchemy.inspect(engine)
    found = {"has": [inspector.has_table(name) for name in ["orders", "paid", "nothing"]]}
    for kind in ["schema", "table", "view", "materialized_view", "sequence", "temp_table"]:
        found[kind] = sorted(getattr(inspector, f"get_{kind}_names")())
    for table in ["orders", "paid", "counts"]:
        for part in [
            *["columns", "pk_constraint", "foreign_keys", "indexes", "table_comment"],
            *["unique_constraints", "check_constraints", "table_options"],
        ]:
            found[table, part] = repr(getattr(inspector, f"get_{part}")(table))
    found["types"] = [inspector.get_enums(), inspector.get_domains()]
    assert "status = 'PAID'" in inspector.get_view_definition("paid")

    tables = sqlalchemy.MetaData()
    tables.reflect(engine, only=["orders", "paid"], views=True)
    orders = tables.tables["orders"].c
    day = sqlalchemy.func.date_trunc("day", orders.business_time).label("day")
    query = sqlalchemy.select(day, sqlalchemy.func.sum(orders.amount)).group_by("day").limit(5)
    query = query.where(orders.status.startswith("PA", autoescape=True), orders.amount > 0)
    with engine.connect() as connection:
        found["rows"] = connection.execute(query).all()
    engine.dispose()
    return found


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy_reflects_the_tables_and_queries_them(ours, judge, driver):
    found = reflected(ours, driver)
    assert found == reflected(judge, driver)
    assert found["table"] == ["events", "orders"]
    assert len(found["rows"]) == 1


def through_adbc(url):
    with adbc.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT {COLUMNS} FROM orders ORDER BY 1")
        rows = cursor.fetch_arrow_table()
        cursor.execute("SELECT status FROM orders WHERE position > $1 AND status <> $2", (2, "x"))
        chosen = cursor.fetchall()
        objects = connection.adbc_get_objects(
            catalog_filter="reprise", db_schema_filter="public", table_name_filter="orders"
        )
        tables = objects.read_all().to_pylist()[0]["catalog_db_schemas"][0]["db_schema_tables"]
        # The driver asks for the columns in no order.
        tables[0]["table_columns"].sort(key=lambda column: column["ordinal_position"])
        return rows, chosen, tables, connection.adbc_get_table_schema("orders")


def test_adbc_reads_arrow_and_lists_columns(ours, judge):
    rows, chosen, tables, schema = through_adbc(ours)
    assert (rows, chosen, tables, schema) == through_adbc(judge)
    assert chosen == [("PAID",)]
    assert [column["column_name"] for column in tables[0]["table_columns"]] == schema.names


def test_connectorx_reads_in_partitions(ours, judge):
    # The other order's amount is beyond the decimals of connectorx.
    query = f"SELECT {COLUMNS} FROM orders WHERE amount < 0"
    options = {"return_type": "arrow", "partition_on": "event_count", "partition_num": 2}
    rows = connectorx.read_sql(ours, query, **options)
    assert rows == connectorx.read_sql(judge, query, **options)
    assert rows["status"].to_pylist() == ["Zoë's"]


# Each query comes with values for its parameters.
WITH_PARAMETERS = [
    ("SELECT amount FROM orders WHERE amount > $1 ORDER BY 1 LIMIT $2 OFFSET $3", -1, 1, 1),
    ("SELECT amount FROM orders WHERE amount < $1", Decimal("-0.04")),
    ("SELECT amount FROM orders ORDER BY 1 FETCH FIRST $1 ROWS ONLY", 1),
    ("SELECT status FROM orders WHERE business_time BETWEEN $1 AND $2", NOON - DAY, NOON),
    ("SELECT status FROM orders WHERE position IN ($1, $2) AND status LIKE $3", 2, 3, "P%"),
    ("SELECT status FROM orders WHERE gift = $1 OR NOT $2", False, True),
    ("SELECT status FROM orders WHERE position = ANY($1)", [3, None, 9]),
    ("SELECT status FROM orders WHERE status = ANY($1)", ["Zoë's", 'a,"b"']),
    ("SELECT status FROM orders WHERE amount <> ALL($1)", [Decimal("-0.05")]),
    ("SELECT status FROM orders WHERE business_time > ANY($1)", [NOON]),
    ("SELECT status FROM orders WHERE position = ANY($1::int[])", [2]),
    ("SELECT count(*) FROM orders WHERE position = ANY($1)", []),
    ("SELECT count(*) FROM orders WHERE position = ANY($1)", None),
    ("SELECT count(*) FROM orders WHERE $1::text IS NULL OR status = $1", None),
    ("SELECT * FROM unnest($1::bigint[])", [4, 5]),
    ("SELECT amount * $1, position - $2, status || $3 FROM orders", Decimal("1.5"), -4, "!"),
    ("SELECT business_time + $1, business_time - $2 FROM orders", DAY, NOON),
    ("SELECT business_time + $1 * INTERVAL '1 day' FROM orders", 1.5),
    ("SELECT $1, $2::numeric, $3::float8, $4::int", "text", Decimal("1.25"), 0.5, 7),
    ("SELECT $1::date, $2::time, $3::interval", date(2024, 3, 15), time(10), DAY),
    ("SELECT $1::timestamp, to_timestamp($2)", NOON.replace(tzinfo=None), 1.5),
    (
        "SELECT coalesce(gift, $1), CASE WHEN $2 THEN position ELSE $3 END FROM orders",
        True,
        False,
        8,
    ),
    ("SELECT status FROM orders GROUP BY 1 HAVING count(*) >= $1 AND sum(amount) > $2", 1, 0),
    ("SELECT status FROM orders WHERE business_time::date > $1", date(2024, 3, 15)),
    ("SELECT status FROM orders WHERE amount::float8 < $1", 0.5),
    ("SELECT date_trunc($1, business_time) FROM orders WHERE amount > $2", "month", 0),
    ("SELECT lag(amount, $1) OVER (ORDER BY position) FROM orders", 1),
    ("SELECT position FROM orders UNION ALL SELECT $1", 9),
    ("SELECT status FROM orders WHERE $1 IN (SELECT n FROM counts WHERE n > position - $2)", 2, 1),
    (
        "WITH t AS (SELECT position + $1 AS p FROM orders) SELECT p FROM t JOIN counts ON n < p - $2",
        1,
        1,
    ),
]


async def prepared(url, cases):
    """Gives the types of each query's parameters, and its rows."""
    connection = await asyncpg.connect(url, command_timeout=60)
    found = []
    for query, *values in cases:
        statement = await connection.prepare(query)
        rows = sorted(map(tuple, await statement.fetch(*values)), key=str)
        found.append(([it.name for it in statement.get_parameters()], rows))
    await connection.close()
    return found


def test_asyncpg_is_told_the_types_that_postgresql_infers(ours, judge):
    answers = [asyncio.run(prepared(url, WITH_PARAMETERS)) for url in (ours, judge)]
    for case, own, expected in zip(WITH_PARAMETERS, *answers, strict=True):
        assert own == expected, case
        assert own[1], case


def test_the_bound_of_a_time_clause_is_a_time_or_a_version(ours):
    cases = [
        ("SELECT status FROM orders FOR BUSINESS_TIME AS OF $1 WHERE position < $2", NOON, 2),
        ("SELECT count(*) FROM events VERSION AS OF $1", 1),
        ("SELECT count(*) FROM events VERSION AS OF $1::text", "main"),
    ]
    assert asyncio.run(prepared(ours, cases)) == [
        (["timestamptz", "int8"], [("PENDING",)]),
        (["int8"], [(2,)]),
        (["text"], [(3,)]),
    ]


def test_psycopg_sends_lists_as_text(ours):
    query = "SELECT status FROM orders WHERE position = ANY(%t) AND status = ANY(%t)"
    with psycopg.connect(ours) as connection:
        found = connection.execute(query, [[2, 3], ["Zoë's", 'a,"b"', None]])
        assert found.fetchall() == [("Zoë's",)]


def test_a_query_can_ask_about_its_connection(ours):
    with psycopg.connect(ours, application_name="ada") as connection:
        connection.execute("SET statement_timeout = 9000; SET TIME ZONE 'Asia/Tokyo'")
        found = connection.execute(
            """SELECT pg_backend_pid(), current_setting('application_name'),
            current_setting('timezone'), current_setting('nothing', true),
            (SELECT setting FROM pg_settings WHERE name = 'statement_timeout')"""
        )
        assert found.fetchall() == [
            (connection.info.backend_pid, "ada", "Asia/Tokyo", None, "9000")
        ]
