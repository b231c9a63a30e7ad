"""Files that other programs write are imported, and other programs read our exports."""

import csv
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import openpyxl
import pyarrow as pa
import pytest
import xlwt
from google.protobuf import proto
from google.protobuf.api_pb2 import Method
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pyarrow import parquet

MAPPING = ["--entity-type", "orders", "--entity-id", "order", "--time", "at", "--id", "id"]
NAMES = ["id", "order", "at", "amount", "note", "gift"]
ROWS = [
    (1, "9007199254740993", datetime(2020, 2, 29, 19, 0, 1), Decimal("1234.50"), "订单", True),
    (2, "O2", datetime(2020, 3, 1), Decimal("-0.10"), 'a "b",\nc', False),
    (3, "O2", datetime(2020, 3, 2, 23, 59, 59), None, "=1+1", None),
]
READ = """
    SELECT CAST(event_id AS BIGINT) AS id, entity_id, business_time, amount, note, gift
    FROM history.orders ORDER BY 1
"""
EXPECTED = [(*row[:2], f"{row[2].isoformat()}Z", *row[3:]) for row in ROWS]


def table():
    return pa.table(dict(zip(NAMES, zip(*ROWS, strict=True), strict=True)))


def workbook(rows, title=None):
    book = openpyxl.Workbook()
    for row in [*([[title], []] if title else []), NAMES, *rows]:
        book.active.append(row)
    for cell in book.active["E"]:
        cell.data_type = "s" if cell.value else cell.data_type
    return book


def as_mac_workbook(path):
    book = workbook(ROWS)
    book.epoch = CALENDAR_MAC_1904
    book.save(path)


def with_a_cover_sheet(path):
    book = workbook(ROWS)
    book.create_sheet("Read me", 0).append(["Exported in March"])
    book.save(path)


def as_old_workbook(path):
    book = xlwt.Workbook()
    sheet, as_time = book.add_sheet("Orders"), xlwt.easyxf(num_format_str="YYYY-MM-DD hh:mm:ss")
    for line, row in enumerate([["Orders of March"], [], NAMES, *ROWS]):
        for column, cell in enumerate(row):
            sheet.write(line, column, cell, *[as_time] * isinstance(cell, datetime))
    book.save(path)


def by_duckdb(options):
    def write(path):
        duckdb.connect().register("orders", table()).execute(f"COPY orders TO '{path}' ({options})")

    return write


WRITERS = {
    "openpyxl with a cover sheet": with_a_cover_sheet,
    "xlwt": as_old_workbook,
    "pyarrow": lambda path: parquet.write_table(table(), path),
    "pyarrow as Spark": lambda path: parquet.write_table(
        table(), path, flavor="spark", compression="gzip", row_group_size=1
    ),
    "xlsx": lambda path: workbook(ROWS).save(path),
    "xlsx with a title": lambda path: workbook(ROWS, "三月订单").save(path),
    "xlsx from 1904": as_mac_workbook,
    "DuckDB Parquet": by_duckdb("FORMAT parquet, COMPRESSION zstd"),
    "DuckDB JSON": by_duckdb("FORMAT json, ARRAY true"),
    "DuckDB TSV": by_duckdb("FORMAT csv, DELIMITER '\t', COMPRESSION zstd"),
    "DuckDB American": by_duckdb("FORMAT csv, TIMESTAMPFORMAT '%b %-d, %Y %-I:%M:%S %p'"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_form_gives_the_same_events(store, tmp_path, writer):
    WRITERS[writer](tmp_path / "orders.zst")
    store.run("import", (tmp_path / "orders.zst").rename(tmp_path / "orders"), *MAPPING)
    assert store.rows(READ) == EXPECTED


def test_a_workbook_says_what_it_cannot_give(store, tmp_path):
    def load(book, *flags):
        book.save(tmp_path / "book.xlsx")
        return store.run("import", tmp_path / "book.xlsx", *MAPPING, *flags)

    with pytest.raises(AssertionError, match="row 2, column 2.*lost its last digits"):
        load(workbook([(1, 1234567890123456789, ROWS[0][2])]))
    with pytest.raises(AssertionError, match="row 2, column 4.*no saved result"):
        load(workbook([(1, "O1", ROWS[0][2], "=1+1")]))
    book = workbook(ROWS)
    book.create_sheet("二月", 0).append(NAMES)
    with pytest.raises(AssertionError, match="--sheet.*二月"):
        load(book)
    load(book, "--sheet", "sheet")
    assert store.rows(READ) == EXPECTED


def test_nested_parquet(store, tmp_path):
    items = [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}]
    rows = [{"head": {"day": date(2020, 2, 29)}, "items": items}]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "carts.parquet")
    flags = "--entity-type items --unnest items --entity-id sku --time head.day"
    store.run("import", tmp_path / "carts.parquet", *flags.split())
    found = store.rows("SELECT entity_id, business_time, n FROM history.items ORDER BY 1")
    assert found == [("a", "2020-02-29T00:00:00Z", 1), ("b", "2020-02-29T00:00:00Z", 2)]


def test_length_delimited_messages_of_a_registered_type(store, tmp_path):
    """Protobuf's own Method has the fields of this type, under other names."""
    text = "message Call { string path = 1; string at = 2; bool streams = 3; }"
    (tmp_path / "call.proto").write_text(f"syntax = 'proto3'; package shop; {text}")
    store.run("schema", "add", tmp_path / "call.proto")
    with (tmp_path / "calls.pb").open("wb") as file:
        for name in ["a", "b" * 300]:
            message = Method(name=name, request_type_url="2020-02-29", request_streaming=True)
            proto.serialize_length_prefixed(message, file)
    flags = "--entity-type calls --message shop.Call --entity-id path --time at"
    store.run("import", tmp_path / "calls.pb", *flags.split())
    found = store.rows("SELECT length(entity_id), streams FROM calls ORDER BY 1")
    assert found == [(1, True), (300, True)]


@pytest.fixture
def export(store, tmp_path):
    parquet.write_table(table(), tmp_path / "in.parquet")
    store.run("import", tmp_path / "in.parquet", *MAPPING)

    def run(kind):
        store.run("export", tmp_path / f"out.{kind}", "--query", READ, format=kind)
        return tmp_path / f"out.{kind}"

    return run


def test_pyarrow_reads_an_export(export):
    rows = [tuple(row.values()) for row in parquet.read_table(export("parquet")).to_pylist()]
    assert rows == [(*row[:2], row[2].replace(tzinfo=UTC), *row[3:]) for row in ROWS]


def test_an_export_keeps_quotients_timestamps_and_intervals(store, export, tmp_path):
    query = "SELECT 10.0 / 3 AS q, TIMESTAMP '2024-03-15 10:00' AS t, INTERVAL '-90 minutes' AS i"
    for kind in ("xlsx", "parquet"):
        store.run("export", tmp_path / f"kinds.{kind}", "--query", query, format=kind)
    cells = list(openpyxl.load_workbook(tmp_path / "kinds.xlsx").active.values)[1]
    values = tuple(parquet.read_table(tmp_path / "kinds.parquet").to_pylist()[0].values())
    for quotient, *others in (cells, values):
        assert not isinstance(quotient, str)
        assert float(quotient) == pytest.approx(10 / 3, rel=1e-14)
        assert others == [datetime(2024, 3, 15, 10), "-01:30:00"]


def test_a_spreadsheet_gets_dates_numbers_and_no_formula(export):
    sheet = openpyxl.load_workbook(export("xlsx")).active
    assert list(sheet.values)[1:] == [
        (*row[:3], row[3] and float(row[3]), *row[4:]) for row in ROWS
    ]
    assert sheet["E4"].data_type == "s"
    with export("csv").open(newline="") as file:
        assert [row["note"] for row in csv.DictReader(file)] == ["订单", 'a "b",\nc', "'=1+1"]
