// What the store takes on disk. Archiving moves events without a commit, so this belongs to no
// version, and the card says that it shows the present.

import type { JSX } from "preact";
import { records, type Row, sql } from "../../api";
import { bytes, count, text } from "../../format";
import { head, readHead, type Status } from "../../head";
import { Loaded, useLoad } from "../../load";
import { Card } from "../../parts";
import { branch, link } from "../../route";
import { Table } from "../../table";
import { t } from "../../words";

const FILES = `
  SELECT entity_type, sum(event_count) AS events, count(*) AS files, sum(bytes) AS bytes
  FROM system.files GROUP BY 1 ORDER BY 4 DESC`;

interface Archive {
  status: Status;
  types: Row[];
}

async function readArchive(signal: AbortSignal): Promise<Archive> {
  const status = await readHead(signal);
  return { status, types: records(await sql(signal, FILES, [], { branch: branch.peek() })) };
}

function hasChanged({ status }: Archive): boolean {
  return head.peek()?.archive_bytes !== status.archive_bytes;
}

export function Storage(): JSX.Element {
  const load = useLoad(readArchive, [], hasChanged);
  const status = head.value;
  return (
    <Card title={t("Storage now")}>
      <Loaded load={load}>
        {({ types }) => (
          <Table
            rows={types}
            columns={[
              {
                title: t("Entity type"),
                cell: (row) => (
                  <a href={link("entities", { type: text(row.entity_type) })}>{text(row.entity_type)}</a>
                ),
              },
              { title: t("Archived events"), cell: (row) => count(row.events), style: "number" },
              { title: t("Files"), cell: (row) => count(row.files), style: "number" },
              { title: t("Size"), cell: (row) => bytes(row.bytes), style: "number" },
            ]}
          />
        )}
      </Loaded>
      {status && (
        <p class="quiet">
          {t(
            "The log holds {} more. The disk has {} free.",
            bytes(status.log_bytes),
            bytes(status.free_disk_bytes),
          )}
        </p>
      )}
    </Card>
  );
}
