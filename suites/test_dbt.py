"""dbt, with its adapter for PostgreSQL, builds and tests the project in suites/dbt_project."""

import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

MODELS = {
    "best_status": "v",
    "first_day": "v",
    "open_orders": "v",
    "order_count": "m",
    "sales": "m",
}
ALL_GOOD = {"success": len(MODELS), "pass": 7}


class Project:
    def __init__(self, folder, url):
        self.folder = shutil.copytree(Path(__file__).with_name("dbt_project"), folder)
        self.url = url

    def run(self, *arguments, status=0):
        """Gives how many models and tests ended in each way."""
        environment = {
            **os.environ,
            "DO_NOT_TRACK": "1",
            "REPRISE_POSTGRES_PORT": str(urlsplit(self.url).port),
        }
        done = subprocess.run(
            [os.environ["DBT"], *arguments, "--profiles-dir", "."],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return Counter(result["status"] for result in self.written("run_results")["results"])

    def written(self, name):
        return json.loads((self.folder / "target" / f"{name}.json").read_text())

    def rows(self, query):
        with psycopg.connect(self.url) as connection:
            return connection.execute(query).fetchall()

    def views(self):
        own = "relnamespace = 'public'::regnamespace AND relkind <> 'r' AND relname <> 'counts'"
        return dict(self.rows(f"SELECT relname, relkind FROM pg_class WHERE {own}"))


@pytest.fixture
def project(shop, tmp_path):
    return Project(tmp_path / "project", shop.postgres_url)


def test_it_builds_tests_and_documents_views_that_then_stay_current(project, store):
    assert project.run("build") == ALL_GOOD
    assert project.views() == MODELS
    assert project.rows("SELECT * FROM first_day") == [("O1", "PENDING")]
    assert project.rows("SELECT * FROM best_status") == [("PAID",)]

    mapping = ["--entity-type", "orders", "--entity-id", "order", "--time", "at"]
    store.run("import", "-", *mapping, stdin="order,at,status,amount\nO3,2024-03-17,LOST,5\n")
    assert project.rows("SELECT status, orders FROM sales ORDER BY 1") == [("LOST", 1), ("PAID", 1)]
    assert project.run("test", status=1) == {"pass": 6, "fail": 1}

    project.run("docs", "generate")
    columns = project.written("catalog")["nodes"]["model.shop.sales"]["columns"]
    types = {name: column["type"] for name, column in columns.items()}
    assert types == {"status": "text", "orders": "bigint", "amount": "numeric"}


def test_it_builds_again_after_a_model_has_changed(project):
    assert project.run("build") == ALL_GOOD
    assert project.run("run", "--vars", "least: -1") == {"success": len(MODELS)}
    assert project.views() == MODELS
    assert project.rows("SELECT status FROM sales ORDER BY 1") == [("PAID",), ("Zoë's",)]
    assert project.run("build", "--full-refresh") == ALL_GOOD
    assert project.views() == MODELS
    assert project.rows("SELECT status FROM sales") == [("PAID",)]
