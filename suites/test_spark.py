"""Spark, with Iceberg's runtime, reads the archive."""

import os

import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.jars": os.environ["ICEBERG_JAR"],
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": str(tmp_path_factory.mktemp("catalog")),
    }
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def test_each_snapshot_has_the_events_of_its_version(spark, orders, current_orders_query):
    table = str(orders.folder / "archive" / "table-0001")
    for snapshot, version, _ in orders.snapshots():
        frame = spark.read.format("iceberg").option("snapshot-id", snapshot).load(table)
        times = [f"unix_micros({name})" for name in ["business_time", "record_time"]]
        rows = frame.selectExpr("position", "_version", "event_id", "entity_id", *times).collect()
        assert sorted(map(tuple, rows)) == orders.events_at(version)
    spark.read.format("iceberg").load(table).createOrReplaceTempView("archive")
    assert list(map(tuple, spark.sql(current_orders_query).collect())) == orders.current_orders()


def test_the_catalog_finds_a_table_by_name(spark, orders, catalog, current_orders_query):
    session = spark.newSession()
    session.conf.set("spark.sql.catalog.shop", "org.apache.iceberg.spark.SparkCatalog")
    for name, value in {"type": "rest", "uri": catalog, "token": "dummy"}.items():
        session.conf.set(f"spark.sql.catalog.shop.{name}", value)

    def rows(query):
        return list(map(tuple, session.sql(query).collect()))

    assert rows("SHOW TABLES IN shop.archive") == [("archive", "orders", False)]
    query = current_orders_query.replace("FROM archive", "FROM shop.archive.orders")
    assert rows(query) == orders.current_orders()
    snapshots = orders.snapshots()
    listed = rows("SELECT snapshot_id FROM shop.archive.orders.snapshots")
    assert sorted(listed) == sorted((snapshot,) for snapshot, _, _ in snapshots)
    snapshot, version, _ = snapshots[0]
    [(count,)] = rows(f"SELECT count(*) FROM shop.archive.orders VERSION AS OF {snapshot}")
    assert count == len(orders.events_at(version))
    assert rows("SELECT count(*) FROM shop.log.orders") == orders.rows(
        "SELECT count(*) FROM events"
    )
