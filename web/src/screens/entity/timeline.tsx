// An entity's events in the order in which they are folded, with the last one on top. Events that do
// not count towards the state are listed too, and are marked as voided, replaced or rejected.

import type { JSX } from "preact";
import { get, records, type Row, search } from "../../api";
import { duration, text } from "../../format";
import { Badge, Card, Time } from "../../parts";
import type { Listing, Page, Reader } from "../../reader";
import { quoted } from "../../statements";
import { type Column, ServerPager, Table } from "../../table";
import { t } from "../../words";
import { type Subject, VOID } from "./life";

type Order = "business_time" | "shard_sequence";

export interface Events {
  order: Order;
  page: Page;
  /** The step that each rejected event tried, by the event's position. */
  rejected: Map<number, string>;
}

async function readOrder(reader: Reader, type: string): Promise<Order> {
  const [version] = await reader.firstRow("SELECT max(version) FROM system.versions");
  const parameters = { branch: reader.branch, entity_type: type, version: text(version ?? 0) };
  return (await get<{ order_by: Order }>(`entity-order${search(parameters)}`, reader.signal)).order_by;
}

function listingOf({ type, id }: Subject, order: Order, at: string | undefined): Listing {
  // In the order of their numbers, an event counts as happening at the highest time up to it.
  const highest = "max(CASE WHEN is_current THEN business_time END) OVER (ORDER BY shard_sequence, position)";
  const countsAt = order === "business_time" ? "business_time" : `greatest(business_time, ${highest})`;
  const query = `WITH own AS (SELECT * FROM events WHERE entity_type = $1 AND entity_id = $2),
    marked AS (
      SELECT own.*, kept.position IS NOT NULL AS is_current, voids.position IS NOT NULL AS is_voided
      FROM own
      LEFT JOIN (SELECT position FROM history.${quoted(type)} WHERE entity_id = $2) kept ON kept.position = own.position
      LEFT JOIN own voids ON voids._supersedes = own.position AND voids.event_type = '${VOID}'
      WHERE own.event_type IS DISTINCT FROM '${VOID}')
    SELECT position, business_time, record_time, shard_sequence, event_type, event_id, source_system,
      _supersedes, payload, is_current, is_voided
    FROM (SELECT *, ${countsAt} AS counts_at FROM marked) AS timed
    WHERE $3 IS NULL OR counts_at <= CAST($3 AS TIMESTAMPTZ)`;
  const first = order === "business_time" ? "business_time DESC, " : "";
  return { query, order: `${first}shard_sequence DESC, position DESC`, parameters: [type, id, at ?? null] };
}

export async function readEvents(
  reader: Reader,
  subject: Subject,
  at: string | undefined,
  wanted: number,
): Promise<Events> {
  const order = await readOrder(reader, subject.type);
  const page = await reader.page(listingOf(subject, order, at), wanted);
  const positions = [0, ...page.result.rows.map(([position]) => Number(position))];
  const query = `SELECT position, _from_state, _to_state FROM rejected($1)
    WHERE entity_id = $2 AND position IN (${positions.join(", ")})`;
  const { rows } = await reader.sql(query, [subject.type, subject.id]);
  const rejected = new Map(
    rows.map(([position, from, to]) => [Number(position), `${text(from)} → ${text(to)}`]),
  );
  return { order, page, rejected };
}

function Marks({ event, rejectedStep }: { event: Row; rejectedStep: string | undefined }): JSX.Element {
  return (
    <>
      {event._supersedes !== null && <Badge>{t("correction")}</Badge>}
      {event.is_voided && <Badge tone="bad">{t("voided")}</Badge>}
      {!event.is_current && !event.is_voided && <Badge tone="late">{t("replaced")}</Badge>}
      {rejectedStep && <Badge tone="bad">{t("rejected: {}", rejectedStep)}</Badge>}
    </>
  );
}

function lateness(event: Row): string {
  return duration((Date.parse(text(event.record_time)) - Date.parse(text(event.business_time))) / 1000);
}

export function Timeline({ events, late }: { events: Events; late: Set<number> }): JSX.Element {
  const { order, page, rejected } = events;
  const isNumbered = order === "shard_sequence";
  const number: Column<Row> = {
    title: t("Sequence"),
    cell: (row) => text(row.shard_sequence),
    style: "number",
  };
  const columns: Column<Row>[] = [
    { title: t("Business time"), cell: (row) => <Time of={row.business_time} /> },
    {
      title: t("Record time"),
      style: "marks",
      cell: (row) => (
        <>
          <Time of={row.record_time} />{" "}
          {late.has(Number(row.position)) && <Badge tone="late">{t("{} late", lateness(row))}</Badge>}
        </>
      ),
    },
    { title: t("Type"), cell: (row) => text(row.event_type) },
    {
      title: t("Event"),
      style: "marks",
      cell: (row) => (
        <>
          {text(row.event_id)} <Marks event={row} rejectedStep={rejected.get(Number(row.position))} />
        </>
      ),
    },
    { title: t("Source"), cell: (row) => text(row.source_system) },
    { title: t("Payload"), cell: (row) => <code>{text(row.payload)}</code>, style: "wide" },
  ];
  const ordering = isNumbered ? t("By shard_sequence, the highest first") : t("The latest first");
  return (
    <Card title={t("Timeline")} tools={<span class="quiet">{ordering}</span>}>
      <Table
        stacks
        rows={records(page.result)}
        rowStyle={(row) => (row.is_current && !rejected.has(Number(row.position)) ? undefined : "struck")}
        columns={isNumbered ? [number, ...columns] : columns}
      />
      <ServerPager of={page} parameter="page" />
    </Card>
  );
}
