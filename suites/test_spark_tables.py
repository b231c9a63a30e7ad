"""Hudi, Delta and Iceberg tables that Spark writes give its answers at every version."""

import os
import time

import pytest
from pyspark.sql import SparkSession

from external_rows import assert_same, declare, moment

ROWS = """SELECT CAST(id AS INT) id, CAST(id / 8 AS DECIMAL(9, 3)) total,
    make_timestamp(1999 + id % 2 * 7000, 3, 15, 10, 0, 0.5) at,
    named_struct('name', 'Zoë', 'skus', array(id)) buyer, concat('r', id % 3) region
    FROM range({}, {}, 1, 1)"""
CHANGES = [
    f"INSERT INTO {{}} {ROWS.format(0, 30)}",
    "UPDATE {} SET total = -1 WHERE id % 4 = 0",
    "DELETE FROM {} WHERE id IN (0, 7, 8, 29)",
    f"INSERT INTO {{}} {ROWS.format(30, 33)}",
    "DELETE FROM {} WHERE id IN (2, 31)",
]
COLUMNS = """(id INT, total DECIMAL(9, 3), at TIMESTAMP,
    buyer STRUCT<name: STRING, skus: ARRAY<BIGINT>>, region STRING)"""


def start(folder, extension, catalog):
    """The formats' extensions do not work together, so each test has a session of its own."""
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    time.tzset()
    settings = {
        "spark.driver.extraClassPath": os.environ["TABLE_JARS"],
        "spark.ui.enabled": "false",
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.extensions": extension,
        "spark.sql.catalog.spark_catalog": catalog,
        "spark.sql.catalog.spark_catalog.type": "hadoop",
        "spark.sql.catalog.spark_catalog.warehouse": str(folder),
    }
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def rows(frame):
    return [row.asDict(recursive=True) for row in frame.collect()]


def follow(spark, store, changes, version):
    """Returns what Spark read after each change, by the clauses that ask for it."""
    seen = {}
    for change in changes:
        spark.sql(change.format("t"))
        theirs = rows(spark.table("t"))
        seen |= {f"VERSION AS OF {version()}": theirs, moment(): theirs}
    assert_same(store, "", theirs)
    for clauses, theirs in seen.items():
        assert_same(store, clauses, theirs)
    return seen


def start_hudi(folder, table_version, kind):
    """Also makes the table `t`, whose kind is `cow` or `mor`."""
    hudi = "org.apache.spark.sql.hudi"
    spark = start(folder, f"{hudi}.HoodieSparkSessionExtension", f"{hudi}.catalog.HoodieCatalog")
    for setting in [
        "embed.timeline.server=false",
        "metadata.enable=false",
        "write.auto.upgrade=false",
        f"write.table.version={table_version}",
        "datasource.overwrite.mode=DYNAMIC",
    ]:
        spark.sql(f"SET hoodie.{setting}")
    spark.sql(f"""CREATE TABLE t {COLUMNS} USING hudi PARTITIONED BY (region) LOCATION '{folder}/t'
        TBLPROPERTIES (type = '{kind}', primaryKey = 'id', preCombineField = 'id',
            hoodie.table.timeline.timezone = 'UTC', hoodie.write.table.version = {table_version})""")
    return spark


@pytest.mark.parametrize("table_version", [8, 6])
def test_hudi(store, tmp_path, table_version):
    path = tmp_path / "t"
    with start_hudi(tmp_path, table_version, "cow") as spark:

        def instants():
            return sorted(file.name[:17] for file in path.glob(".hoodie/**/2*commit"))

        spark.sql(CHANGES[0].format("t"))
        declare(store, "HUDI", path)
        assert f"table.version={table_version}" in (path / ".hoodie/hoodie.properties").read_text()
        overwrite = f"INSERT OVERWRITE {{}} {ROWS.format(40, 41)}"
        seen = follow(spark, store, [*CHANGES[1:], overwrite], lambda: instants()[-1])

        # Hudi 1.0 selects commits by when they finished, and includes the first.
        done = sorted(file.stem[-17:] for file in path.glob(".hoodie/**/2*commit"))
        for first, last in [(0, 1), (0, 3), (2, 5)]:
            options = {
                "hoodie.datasource.query.type": "incremental",
                "hoodie.datasource.read.begin.instanttime": str(int(done[first]) + 1),
                "hoodie.datasource.read.end.instanttime": done[last],
            }
            theirs = rows(spark.read.format("hudi").options(**options).load(str(path)))
            assert theirs
            clauses = f"FOR CHANGES AFTER {instants()[first]} VERSION AS OF {instants()[last]}"
            assert_same(store, clauses, theirs)

        times = [clauses for clauses in seen if "TIME" in clauses]
        for setting in [
            "cleaner.commits.retained=1",
            "keep.min.commits=3",
            "keep.max.commits=4",
            "commits.archival.batch=1",
        ]:
            spark.sql(f"SET hoodie.{setting}")
        for _ in range(2):
            spark.sql("UPDATE t SET total = total + 1 WHERE region = 'r0'")
        assert len(instants()) < 8
        assert_same(store, "", rows(spark.table("t")))
        for clauses in times:
            assert "archived or cleaned" in store.fail("sql", f"SELECT * FROM t {clauses}")


@pytest.mark.parametrize("table_version, blocks", [(8, "avro"), (8, "parquet"), (6, "avro")])
def test_hudi_that_merges_on_read(store, tmp_path, table_version, blocks):
    path = tmp_path / "t"
    with start_hudi(tmp_path, table_version, "mor") as spark:
        spark.sql(f"SET hoodie.logfile.data.block.format={blocks}")
        spark.sql(CHANGES[0].format("t"))
        declare(store, "HUDI", path)
        merge = """MERGE INTO {} USING (SELECT 5 AS id, CAST(9 AS DECIMAL(9, 3)) AS total) s
            ON t.id = s.id WHEN MATCHED THEN UPDATE SET t.total = s.total, t.id = s.id"""
        changes = [*CHANGES[1:], merge, "CALL run_compaction(op => 'run', table => '{}')"]

        def newest():
            return max(file.name[:17] for file in path.glob(".hoodie/**/2*commit"))

        follow(spark, store, [*changes, CHANGES[1].replace("-1", "-2")], newest)
    assert list(path.glob("region=*/.*.log.*")) and len(list(path.glob("region=r0/*.parquet"))) > 1

    # A table that does not state its zone gives the present, and asks before it gives a time.
    properties = path / ".hoodie/hoodie.properties"
    properties.write_text(properties.read_text().replace("timezone=UTC", "timezone=LOCAL"))
    count = "SELECT count(*) FROM t"
    assert "timeline_zone" in store.fail("sql", f"{count} {moment()}")
    external = f"CREATE OR REPLACE EXTERNAL TABLE t STORED AS HUDI LOCATION '{path}'"
    store.run("sql", f"{external} WITH (timeline_zone = 'UTC')")
    assert store.rows(f"{count} {moment()}") == store.rows(count)


def test_delta_with_columns_mapped_by_id_and_widened(store, tmp_path):
    extension, path = "io.delta.sql.DeltaSparkSessionExtension", tmp_path / "t"
    with start(tmp_path, extension, "org.apache.spark.sql.delta.catalog.DeltaCatalog") as spark:
        spark.sql(f"""CREATE TABLE t (id INT, n BYTE, box STRUCT<w: SHORT>) USING delta
            LOCATION '{path}'
            TBLPROPERTIES (delta.columnMapping.mode = 'id', delta.enableTypeWidening = true)""")
        declare(store, "DELTA", path)
        changes = [
            "INSERT INTO {} VALUES (1, 100, named_struct('w', 7))",
            "ALTER TABLE {} ALTER COLUMN n TYPE INT",
            "ALTER TABLE {} ALTER COLUMN box.w TYPE INT",
            "ALTER TABLE {} RENAME COLUMN n TO pieces",
            "INSERT INTO {} VALUES (2, 100000, named_struct('w', 70000))",
        ]
        follow(
            spark, store, changes, lambda: spark.sql("DESCRIBE HISTORY t LIMIT 1").first().version
        )


@pytest.mark.parametrize("checkpoints", ["classic", "v2"])
def test_delta_with_deletion_vectors_and_renamed_columns(store, tmp_path, checkpoints):
    extension, path = "io.delta.sql.DeltaSparkSessionExtension", tmp_path / "t"
    with start(tmp_path, extension, "org.apache.spark.sql.delta.catalog.DeltaCatalog") as spark:
        spark.conf.set("spark.databricks.delta.checkpoint.partSize", "2")
        spark.sql(f"""CREATE TABLE t {COLUMNS} USING delta PARTITIONED BY (region) LOCATION '{path}'
            TBLPROPERTIES (delta.enableDeletionVectors = true, delta.columnMapping.mode = 'name',
                delta.checkpointInterval = 3, delta.checkpointPolicy = '{checkpoints}',
                delta.enableInCommitTimestamps = {checkpoints == "v2"})""")
        declare(store, "DELTA", path)
        renames = [
            "RENAME COLUMN total TO paid",
            "RENAME COLUMN buyer.name TO nick",
            "ADD COLUMN total INT",
        ]
        changes = CHANGES + [f"ALTER TABLE {{}} {change}" for change in renames]
        follow(
            spark, store, changes, lambda: spark.sql("DESCRIBE HISTORY t LIMIT 1").first().version
        )
    vectors = list(path.rglob("deletion_vector_*"))
    assert vectors and list(path.glob("_delta_log/*.checkpoint.*"))
    for vector in vectors:
        vector.write_bytes(bytes(byte ^ 1 for byte in vector.read_bytes()))
    assert "is damaged" in store.fail("sql", "SELECT * FROM t")


@pytest.mark.parametrize("format_version", [2, 3])
def test_iceberg_with_delete_files(store, tmp_path, format_version):
    extension = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
    with start(tmp_path, extension, "org.apache.iceberg.spark.SparkSessionCatalog") as spark:
        spark.sql(f"""CREATE TABLE t {COLUMNS} USING iceberg PARTITIONED BY (region)
            TBLPROPERTIES ('format-version' = '{format_version}',
                'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read')""")
        declare(store, "ICEBERG", tmp_path / "default" / "t")
        newest = "SELECT snapshot_id FROM default.t.history ORDER BY made_current_at DESC"
        follow(spark, store, CHANGES, lambda: spark.sql(newest).first()[0])
        assert spark.table("default.t.delete_files").count() > 0
