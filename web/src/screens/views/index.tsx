// Materialized views, as they change.
//
// `system.views` tells only of the present, so it cannot be read at a chosen version. Its query asks
// for the version too, and the selected view is then read at that one.

import type { JSX } from "preact";
import { records, type Row, sql } from "../../api";
import { bytes, count, text } from "../../format";
import { readHead } from "../../head";
import { useLoad } from "../../load";
import { Badge, Card, Empty, Time } from "../../parts";
import { Reader } from "../../reader";
import { branch, link, pageIn, pinnedVersion, route } from "../../route";
import { Following, isBehind, type Snapshot } from "../../snapshot";
import { Table } from "../../table";
import { t } from "../../words";
import { readView, type View, ViewCards } from "./view";

const RECHECK_MS = 5000;
const VIEWS =
  "SELECT *, (SELECT max(version) FROM system.versions) AS version FROM system.views ORDER BY name";

interface Question {
  name?: string;
  page: number;
  latePage: number;
  pinned?: number;
}

interface Listed extends Snapshot {
  views: Row[];
  selected?: View;
}

async function readViews(signal: AbortSignal, { name, page, latePage, pinned }: Question): Promise<Listed> {
  const line = branch.peek();
  const before = await readHead(signal);
  const views = records(await sql(signal, VIEWS, [], { branch: line }));
  const version = pinned ?? Number(views[0]?.version ?? before.version);
  const found = views.find((view) => name === undefined || view.name === name);
  if (!found) return { version, views };
  const selected = await readView(new Reader(signal, line, version), text(found.name), page, latePage);
  return { version, views, selected };
}

function StatusOf({ view }: { view: Row }): JSX.Element {
  if (view.error) return <Badge tone="bad">{t("failed")}</Badge>;
  if (view.skipped_rows) return <Badge tone="late">{t("rows skipped: {}", count(view.skipped_rows))}</Badge>;
  return <Badge tone="good">{t("current")}</Badge>;
}

function Listing({ views, selected }: Listed): JSX.Element {
  const title =
    pinnedVersion.value === undefined
      ? t("All views")
      : t("All views at version {}", text(views[0]?.version));
  return (
    <>
      <Card title={title}>
        <Table
          stacks
          rows={views}
          rowStyle={(view) => (view.name === selected?.name ? "marked" : undefined)}
          columns={[
            {
              title: t("Name"),
              cell: (view) => <a href={link("views", { name: text(view.name) })}>{text(view.name)}</a>,
            },
            { title: t("Status"), cell: (view) => <StatusOf view={view} /> },
            {
              title: t("Watermark"),
              cell: (view) =>
                view.watermark ? <Time of={view.watermark} /> : <span class="quiet">{t("none")}</span>,
            },
            { title: t("Rows"), cell: (view) => count(view.row_count), style: "number" },
            { title: t("Late events"), cell: (view) => count(view.late_events), style: "number" },
            { title: t("State"), cell: (view) => bytes(view.state_bytes), style: "number" },
          ]}
        />
      </Card>
      {selected ? (
        <ViewCards key={selected.name} {...selected} />
      ) : (
        <Empty>{t("There is no such view.")}</Empty>
      )}
    </>
  );
}

/** A view can also be unreadable for a moment, as when the server is busy, so a failure is checked again. */
function isOutdated(listed: Listed, ageMs: number): boolean {
  const hasFailed = listed.selected?.content instanceof Error || listed.selected?.late instanceof Error;
  return isBehind(listed) || (hasFailed && ageMs > RECHECK_MS);
}

export function Views(): JSX.Element {
  const question: Question = {
    name: route.value.parameters.name,
    page: pageIn("page"),
    latePage: pageIn("late_page"),
    pinned: pinnedVersion.value,
  };
  const load = useLoad((signal) => readViews(signal, question), [question], isOutdated);
  const example = "CREATE MATERIALIZED VIEW totals AS SELECT entity_type, count(*) FROM events GROUP BY 1";
  return (
    <Following title={t("Views")} load={load}>
      {(listed) =>
        listed.views.length ? (
          <Listing {...listed} />
        ) : (
          <Empty command={example}>{t("There are no views yet. Make one in SQL.")}</Empty>
        )
      }
    </Following>
  );
}
