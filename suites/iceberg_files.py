"""Commits files to an Iceberg table that pyiceberg would not write itself."""

import uuid
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record


def create(folder: Path, schema: pa.Schema) -> Table:
    catalog = SqlCatalog("lake", uri="sqlite://", warehouse=f"file://{folder}")
    catalog.create_namespace("shop")
    return catalog.create_table("shop.t", schema)


def with_id(name: str, of_type: pa.DataType, field_id: int) -> pa.Field:
    return pa.field(name, of_type, metadata={"PARQUET:field_id": str(field_id)})


def write(
    table: Table, rows: pa.Table, partition: tuple[Any, ...] = (), **described: Any
) -> DataFile:
    """Writes a Parquet file, with its times as Spark's INT96."""
    path = Path(table.location().removeprefix("file://")) / "data" / f"{uuid.uuid4()}.parquet"
    path.parent.mkdir(exist_ok=True)
    pq.write_table(
        rows, path, row_group_size=7, store_schema=False, use_deprecated_int96_timestamps=True
    )
    return DataFile.from_args(
        **{"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET} | described,
        file_path=f"file://{path}",
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )


class DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self) -> manifest.ManifestContent:
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def commit(table: Table, *files: DataFile) -> None:
    """Adds data files and delete files in one snapshot, as Flink's upserts do."""
    parent = table.current_snapshot()
    sequence = table.metadata.last_sequence_number + 1
    snapshot_id = uuid.uuid4().int >> 66
    manifests = list(parent.manifests(table.io)) if parent else []
    for number, file in enumerate(files):
        is_data = file.content == DataFileContent.DATA
        writer = manifest.ManifestWriterV2 if is_data else DeleteManifestWriter
        output = table.io.new_output(f"{table.location()}/metadata/{snapshot_id}-{number}.avro")
        with writer(table.spec(), table.schema(), output, snapshot_id, "null") as entries:
            entries.add(ManifestEntry.from_args(status=1, snapshot_id=snapshot_id, data_file=file))
        manifests.append(entries.to_manifest_file())
    parent_id = parent.snapshot_id if parent else None
    output = table.io.new_output(f"{table.location()}/metadata/{snapshot_id}.avro")
    with manifest.write_manifest_list(
        2, output, snapshot_id, parent_id, sequence, "null"
    ) as listed:
        listed.add_manifests(manifests)
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        sequence_number=sequence,
        manifest_list=output.location,
        summary=Summary(Operation.OVERWRITE),
        schema_id=table.schema().schema_id,
    )
    move_main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table._do_commit((AddSnapshotUpdate(snapshot=snapshot), move_main), ())
