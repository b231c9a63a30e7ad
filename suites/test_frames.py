"""Results as pandas, Polars and Arrow have them, from a folder, from a server and over HTTP."""

import io
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from zoneinfo import ZoneInfo

import pandas
import polars
import pyarrow
import pytest
import reprise
from pyarrow import ipc, parquet

from servers import reprise_server

pytestmark = pytest.mark.usefixtures("command_on_path")

MAPPING = {"entity_id": "order", "time": "at", "id": "id"}
LARGE = Decimal("12345678901234567890.25")
# The clocks showed this time twice, and this is the second.
MOMENT = datetime(2024, 10, 27, 2, 30, 0, 123456, ZoneInfo("Europe/Berlin"), fold=1)
ROWS = {
    "id": ["1", "2", "3"],
    "order": ["O1", "O2", "O1"],
    "at": [datetime(2024, 3, day, tzinfo=MOMENT.tzinfo) for day in [15, 16]] + [MOMENT],
    "amount": [Decimal("0.10"), None, LARGE],
    "items": [2**53 + 1, None, 1],
    "note": ["=1+1", "<b>'", None],
}


@pytest.fixture(params=["folder", "server"])
def shop(request, store, monkeypatch):
    if request.param == "folder":
        yield reprise.connect(store.folder)
        return
    token = store.folder.with_name("token")
    token.write_text("dummy")
    with reprise_server(store.folder, "--token", f"admin=file:{token}") as served:
        with pytest.raises(reprise.CommandError, match="token"):
            reprise.connect(served.url).sql("SELECT 1")
        yield reprise.connect(served.url, token="dummy")


def as_pandas(rows):
    return pandas.DataFrame(rows | {"items": pandas.array(rows["items"], "Int64")}).set_index("id")


@pytest.mark.parametrize("make", [as_pandas, polars.DataFrame, pyarrow.table])
def test_a_frame_comes_back_exactly(shop, make):
    assert shop.import_frame(make(ROWS), "orders", **MAPPING).appended == 3
    assert shop.import_frame(make(ROWS), "orders").duplicates == 3
    query = "SELECT business_time AS at, amount, items, note FROM history.orders ORDER BY position"
    result = shop.sql(query, timezone="Europe/Berlin")
    frames = [
        result.to_arrow().to_pydict(),
        result.to_polars().to_dict(as_series=False),
        {
            name: [None if pandas.isna(it) else it for it in column]
            for name, column in result.to_pandas().items()
        },
    ]
    for frame in frames:
        assert [it.isoformat() for it in frame.pop("at")] == [it.isoformat() for it in ROWS["at"]]
        assert frame == {name: ROWS[name] for name in ["amount", "items", "note"]}


def test_parameters_clocks_and_branches(shop):
    version = shop.import_frame(pyarrow.table(ROWS)[:2], "orders", **MAPPING).version
    shop.import_frame(pyarrow.table(ROWS), "orders")
    found = "SELECT event_id FROM history.orders WHERE amount = $1 AND business_time = $2 OR note = $3 ORDER BY 1"
    assert list(shop.sql(found, [LARGE, MOMENT, "<b>'"])) == [("2",), ("3",)]
    assert list(shop.sql(found, [LARGE + Decimal("0.01"), MOMENT.astimezone(UTC), None])) == []
    count = "SELECT count(*) FROM history.orders"
    assert list(shop.sql(count, at=date(2024, 3, 15))) == [(1,)]
    assert list(shop.sql(count, known_at=version)) == [(2,)]
    shop.sql("CREATE BRANCH trial")
    shop.import_frame(pyarrow.table(ROWS | {"id": ["4", "5", "6"]}), "orders", branch="trial")
    assert [list(shop.sql(count, branch=it)) for it in ["trial", None]] == [[(6,)], [(3,)]]


def test_quotients_empty_results_errors_and_the_notebook(shop):
    shop.import_frame(pyarrow.table(ROWS), "orders", **MAPPING)
    result = shop.sql(
        "SELECT 1.0 / 8 AS a, 1 AS a, avg(amount), INTERVAL '1 month 2 days' AS i FROM history.orders"
    )
    mean = round((LARGE + Decimal("0.10")) / 2, 2)
    assert result.to_polars().rows() == [
        (Decimal("0.125"), 1, mean, {"months": 1, "days": 2, "nanoseconds": 0})
    ]
    assert result.to_pandas().iloc[0, 2] == mean
    empty = shop.sql("SELECT amount FROM orders WHERE false")
    assert empty.to_pandas().shape == empty.to_polars().shape == (0, 1)
    page = shop.sql("SELECT note FROM history.orders")._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert repr(shop.sql("SELECT * FROM generate_series(1, 30)")).endswith(
        "30 rows, of which the first 20 are shown"
    )
    with pytest.raises(reprise.CommandError, match="amout"):
        shop.sql("SELECT amout FROM orders")
    with pytest.raises(reprise.CommandError, match="zero"):
        shop.sql("SELECT 1 / (n - 900000) FROM generate_series(1, 1000000) t(n)")


def test_http_gives_what_the_accept_header_asks_for(store):
    reprise.connect(store.folder).import_frame(pyarrow.table(ROWS), "orders", **MAPPING)
    with reprise_server(store.folder) as served:

        def ask(accept, query="SELECT amount, note FROM history.orders ORDER BY position"):
            with urlopen(
                Request(f"{served.url}/v1/sql", query.encode(), {"Accept": accept})
            ) as answer:
                return answer.headers.get_content_type(), answer.read()

        expected = {name: ROWS[name] for name in ["amount", "note"]}
        _, stream = ask("text/csv;q=0.5, application/vnd.apache.arrow.stream")
        assert ipc.open_stream(stream).read_all().to_pydict() == expected
        assert (
            parquet.read_table(io.BytesIO(ask("application/vnd.apache.parquet")[1])).to_pydict()
            == expected
        )
        assert ask("TEXT/CSV") == (
            "text/csv",
            f"amount,note\n0.10,'=1+1\n,<b>'\n{LARGE},\n".encode(),
        )
        assert ask("application/json, text/csv")[0] == ask("*/*")[0] == "application/json"
        with pytest.raises(HTTPError, match="400"):
            ask("text/csv", "SELECT 1 / (items - 1) FROM history.orders")


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    page = Path("docs/python.md").read_text()
    (tmp_path / "examples").symlink_to(Path("examples").resolve())
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in re.findall(r"(?ms)^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", page):
        printed = []
        names["print"] = lambda it, printed=printed: printed.append(f"{it}\n")
        exec(code, names)  # noqa: S102 - it is our own manual
        assert "".join(printed) == shown
    assert "shop" in names
