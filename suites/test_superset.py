"""Superset lists the tables of the PostgreSQL port, and draws a time series in Chromium."""

import json
import os
import subprocess
from datetime import UTC, datetime
from urllib.request import Request, urlopen

import pytest

from servers import free_port, running

# Every visitor counts as the administrator, so that Chromium needs no login.
SETTINGS = """
from flask_login import login_user

SECRET_KEY = "dummy" * 10
SQLALCHEMY_DATABASE_URI = "sqlite:///{folder}/superset.db"
AUTH_ROLE_PUBLIC = "Admin"
WTF_CSRF_ENABLED = False

def FLASK_APP_MUTATOR(app):
    @app.before_request
    def log_in():
        login_user(app.appbuilder.sm.find_user("ada"))
"""
# Superset's pages hold a tracking pixel, which Chromium must not be able to reach.
CHROMIUM_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1200,700",
    "--virtual-time-budget=60000",
]
HEADERS = {"Content-Type": "application/json"}


class Superset:
    def __init__(self, url):
        self.url = url

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        with urlopen(Request(f"{self.url}/api/v1/{path}", data, HEADERS)) as answer:
            return json.load(answer)


@pytest.fixture
def superset(tmp_path, monkeypatch):
    settings = tmp_path / "superset_config.py"
    settings.write_text(SETTINGS.format(folder=tmp_path))
    monkeypatch.setenv("SUPERSET_CONFIG_PATH", str(settings))
    monkeypatch.setenv("SUPERSET_HOME", str(tmp_path))
    monkeypatch.setenv("SCARF_ANALYTICS", "false")
    program = os.environ["SUPERSET"]
    admin = "--username ada --password dummy --firstname A --lastname L --email ada@example.com"
    for step in ["db upgrade", f"fab create-admin {admin}", "init"]:
        subprocess.run([program, *step.split()], check=True)
    port = free_port()
    command = [program, "run", "--host", "127.0.0.1", "--port", str(port), "--with-threads"]
    with running(command, port, tmp_path / "superset.log"):
        yield Superset(f"http://127.0.0.1:{port}")


def test_it_lists_the_tables_and_draws_a_time_series(shop, superset, tmp_path):
    connection = {"database_name": "Reprise", "sqlalchemy_uri": f"{shop.postgres_url}/reprise"}
    database = superset.ask("database/", connection)["id"]
    assert {"public", "history"} <= set(superset.ask(f"database/{database}/schemas/")["result"])
    listed = superset.ask(f"database/{database}/tables/?q=(schema_name:public)")["result"]
    assert {"orders", "events"} <= {table["value"] for table in listed}

    table = {"database": database, "schema": "history", "table_name": "orders"}
    dataset = superset.ask("dataset/", table)["id"]
    columns = superset.ask(f"dataset/{dataset}")["result"]["columns"]
    assert {it["column_name"] for it in columns if it["is_dttm"]} >= {"business_time"}

    days = {
        "columnType": "BASE_AXIS",
        "expressionType": "SQL",
        "label": "business_time",
        "sqlExpression": "business_time",
        "timeGrain": "P1D",
    }
    march = {"col": "business_time", "op": "TEMPORAL_RANGE", "val": "2024-03-01 : 2024-04-01"}
    request = {
        "datasource": {"id": dataset, "type": "table"},
        "queries": [{"columns": [days], "metrics": ["count"], "filters": [march]}],
    }
    points = superset.ask("chart/data", request)["result"][0]["data"]
    assert {
        datetime.fromtimestamp(it["business_time"] / 1000, UTC): it["count"] for it in points
    } == {
        datetime(2024, 3, 15, tzinfo=UTC): 2,
        datetime(2024, 3, 16, tzinfo=UTC): 1,
    }

    line = {
        "viz_type": "echarts_timeseries_line",
        "datasource": f"{dataset}__table",
        "x_axis": "business_time",
        "time_grain_sqla": "P1D",
        "metrics": ["count"],
    }
    chart = {
        "slice_name": "Events by day",
        "viz_type": line["viz_type"],
        "datasource_id": dataset,
        "datasource_type": "table",
        "params": json.dumps(line),
    }
    address = f"{superset.url}/explore/?slice_id={superset.ask('chart/', chart)['id']}"
    browser = [os.environ.get("CHROMIUM", "chromium"), *CHROMIUM_FLAGS]
    browser += [f"--user-data-dir={tmp_path / 'browser'}", f"--screenshot={tmp_path / 'chart.png'}"]
    page = subprocess.check_output([*browser, "--dump-dom", address], text=True, timeout=300)
    assert "2 rows" in page
    assert "<canvas" in page.partition("echarts_timeseries_line")[2]
