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
    for version, _ in orders.snapshots():
        frame = spark.read.format("iceberg").option("snapshot-id", version).load(table)
        times = [f"unix_micros({name})" for name in ["business_time", "record_time"]]
        rows = frame.selectExpr("position", "_version", "event_id", "entity_id", *times).collect()
        assert sorted(map(tuple, rows)) == orders.events_at(version)
    spark.read.format("iceberg").load(table).createOrReplaceTempView("archive")
    assert list(map(tuple, spark.sql(current_orders_query).collect())) == orders.current_orders()
