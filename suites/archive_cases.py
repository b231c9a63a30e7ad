"""What must hold of a remote archive on any service."""

import json
import shutil
from urllib.request import Request, urlopen

from conftest import Store
from servers import reprise_server
from waiting import eventually

MAPPING = ["--entity-type", "orders", "--entity-id", "order", "--time", "at", "--id", "id"]


def load(store, *numbers):
    rows = "".join(f"{n},O{n % 7},2024-03-15 10:{n % 60:02},{n}.25\n" for n in numbers)
    store.run("import", "-", *MAPPING, stdin=f"id,order,at,amount\n{rows}")


def answers(store, newest):
    queries = ["SELECT * FROM events VERSION AS OF {}", "SELECT * FROM orders VERSION AS OF {}"]
    queries = [query.format(version) for query in queries for version in range(1, newest + 1)]
    queries += ["SELECT * FROM totals", "SELECT * FROM system.tags"]
    return store.rows(";".join(f"{query} ORDER BY 1" for query in queries))


def status(store):
    return store.run("status")[0]


def restored(url, folder):
    new = Store(folder)
    return new, new.run("restore", url)[0]["version"]


class ArchiveCases:
    """They take a `service` that is stopped, or a `place` on one that runs."""

    def test_a_restored_store_answers_as_the_original_did(self, store, place, tmp_path):
        load(store, *range(50))
        store.run("sql", f"ALTER STORE SET (archive = '{place}')")
        store.run(
            "sql", "CREATE MATERIALIZED VIEW totals AS SELECT sum(amount) AS total FROM orders"
        )
        for first in range(50, 62, 4):
            load(store, *range(first, first + 4))
        store.run("maintain", "--retention", "0s")
        store.run("void", "orders", "61")
        store.run("sql", "CREATE TAG audit")
        newest = status(store)["version"]
        assert status(store)["remote_version"] == newest
        store.run("maintain", "--dry-run")
        expected = answers(store, newest)
        store.run(
            "sql",
            f"CREATE EXTERNAL TABLE there STORED AS ICEBERG LOCATION '{place}/archive/table-0001'",
        )
        assert store.rows("SELECT count(*) FROM there") == [(61,)]
        shutil.rmtree(store.folder)

        new, version = restored(place, tmp_path / "new")
        assert version == newest + 1
        assert list((new.folder / "views").glob("*.snapshot"))
        assert answers(new, newest) == expected
        new.run("check", "--views")
        assert status(new)["remote_archive"] is None
        assert "before a restore" in new.fail("sql", f"ALTER STORE SET (archive = '{place}')")
        assert "no archive" in Store(tmp_path / "none").fail("restore", f"{place}-not")

    def test_appends_go_on_while_it_is_down(self, store, service, tmp_path):
        place = f"{service.url}/{tmp_path.name}"

        def append(number):
            event = {"entity_type": "orders", "entity_id": "O1", "event_id": f"e{number}"}
            body = json.dumps(event | {"business_time": "2024-03-15T10:00:00Z"}).encode()
            urlopen(Request(f"{served.url}/v1/events", body, {"Content-Type": "application/json"}))

        def remote():
            with urlopen(f"{served.url}/v1/status") as answer:
                return json.load(answer)["remote_archive"]

        with reprise_server(
            store.folder, "--archive-every", "200ms", "--allow-target", place
        ) as served:
            client = Store(served.url)
            with service.running():
                other = f"ALTER STORE SET (archive = '{place}-other')"
                assert "--allow-target" in client.fail("sql", other)
                client.run("sql", f"ALTER STORE SET (archive = '{place}')")
                append(0)
                eventually(lambda: remote()["version"], 2)
            for number in range(1, 21):
                append(number)
            eventually(store.folder.with_suffix(".log").read_text, lambda log: "is behind" in log)
            assert client.rows("SELECT count(*) FROM events") == [(21,)]
            assert (remote()["version"], remote()["lag_seconds"] > 0) == (2, True)
            with service.running():
                eventually(lambda: remote()["version"], 22)
                served.process.kill()
                new, version = restored(place, tmp_path / "new")
        assert version == 22
        assert new.rows("SELECT * FROM events") == store.rows("SELECT * FROM events")

    def test_of_two_copies_of_a_store_only_one_may_go_on(self, store, place, tmp_path):
        load(store, 1)
        store.run("sql", f"ALTER STORE SET (archive = '{place}')")
        copy = Store(shutil.copytree(store.folder, tmp_path / "copy"))
        load(store, 2)
        load(copy, 3, 4)
        assert "a copy of this store" in copy.fail("maintain")
        assert "not empty" in copy.fail("sql", f"ALTER STORE SET (archive = '{place}/archive')")
        new, _ = restored(place, tmp_path / "new")
        assert new.rows("SELECT event_id FROM events") == [("1",), ("2",)]

    def test_files_folders_and_patterns_are_imported(self, store, place, tmp_path):
        for number in range(3):
            load(store, 2 * number, 2 * number + 1)
        store.run("sql", f"ALTER STORE SET (archive = '{place}')")
        data, [(first,), *_] = (
            "archive/table-0001/data",
            store.rows("SELECT path FROM system.files"),
        )
        mapping = ["--entity-type", "copies", "--entity-id", "entity_id", "--time", "business_time"]
        mapping += ["--id", "event_id", "--dry-run"]
        for path, count in [
            (first, 2),
            (data, 6),
            (f"{data}/", 6),
            ("**/table-*/data/*[01]-*.parquet", 4),
        ]:
            [done] = Store(tmp_path / "new").run("import", f"{place}/{path}", *mapping)
            assert done["appended"] == count, path
        assert "has no file" in store.fail("import", f"{place}/orders.csv", *mapping)
