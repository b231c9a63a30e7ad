// One materialized view at one version: its rows, the events that came too late for it, and its query.

import type { JSX } from "preact";
import { Disconnected, type Result, type Row } from "../../api";
import { chartOf, MOST_CATEGORIES } from "../../charts/result";
import { count, text } from "../../format";
import { lostSince } from "../../head";
import { Badge, Card, Empty, Problem } from "../../parts";
import type { Page, Reader } from "../../reader";
import { link, pinnedVersion } from "../../route";
import { quoted } from "../../statements";
import { ResultTable, ServerPager } from "../../table";
import { t } from "../../words";

const LATE_EVENTS = `SELECT event_id, entity_type, entity_id, source_system, business_time, record_time
  FROM late_events($1)`;

interface Content {
  page: Page;
  /** The first rows, which the chart shows whatever the page. */
  charted: Result;
  skipped: number;
}

export interface View {
  name: string;
  content: Content | Error;
  late: Page | Error;
  definition?: Row;
}

/** A view that has failed cannot be read, and the rest of the screen should still appear. */
async function orItsError<T>(reading: Promise<T>): Promise<T | Error> {
  try {
    return await reading;
  } catch (error) {
    if (error instanceof Disconnected) throw error;
    return error as Error;
  }
}

function allRows(name: string): string {
  return `SELECT * FROM ${quoted(name)}`;
}

async function readContent(reader: Reader, name: string, wanted: number): Promise<Content> {
  const query = allRows(name);
  const { columns } = await reader.sql(`${query} LIMIT 0`);
  // A view's rows have no order, so all columns take part in one, except maps, which have none either.
  const places = columns.flatMap(({ type }, at) => (type === "map" ? [] : [`${at + 1} DESC`]));
  const order = places.join(", ") || "NULL";
  const page = await reader.page({ query, order }, wanted);
  const isWhole = page.total === page.result.rows.length;
  const charted = isWhole
    ? page.result
    : await reader.sql(`${query} ORDER BY ${order} LIMIT ${MOST_CATEGORIES}`);
  const [skipped] = await reader.firstRow("SELECT count(*) FROM view_errors($1)", [name]);
  return { page, charted, skipped: Number(skipped) };
}

export async function readView(reader: Reader, name: string, page: number, latePage: number): Promise<View> {
  const content = await orItsError(readContent(reader, name, page));
  const listing = { query: LATE_EVENTS, order: "position DESC", parameters: [name] };
  const late = await orItsError(reader.page(listing, latePage));
  const [definition] = await reader.rows(`SHOW MATERIALIZED VIEW ${quoted(name)}`);
  return { name, content, late, definition };
}

function Standing({ content }: { content: Content | Error }): JSX.Element {
  if (content instanceof Error) return <Badge tone="bad">{t("failed")}</Badge>;
  if (content.skipped > 0) return <Badge tone="late">{t("rows skipped: {}", count(content.skipped))}</Badge>;
  if (pinnedVersion.value !== undefined) return <Badge tone="late">{t("pinned")}</Badge>;
  if (lostSince.value) return <Badge tone="bad">{t("not connected")}</Badge>;
  return <Badge tone="good">{t("live")}</Badge>;
}

function Rows({ name, content }: { name: string; content: Content }): JSX.Element {
  const { page, charted } = content;
  const chart = chartOf(charted, name);
  return (
    <>
      {chart}
      {chart && charted.rows.length < page.total && (
        <p class="note">
          {t("The chart shows the first {} of {} rows.", count(charted.rows.length), count(page.total))}
        </p>
      )}
      <ResultTable result={page.result} />
      <ServerPager of={page} parameter="page" />
    </>
  );
}

function Late({ late }: { late: Page | Error }): JSX.Element {
  if (late instanceof Error) return <Problem>{late.message}</Problem>;
  if (late.total === 0) return <Empty>{t("No event has missed its window.")}</Empty>;
  return (
    <>
      <ResultTable result={late.result} />
      <ServerPager of={late} parameter="late_page" />
    </>
  );
}

export function ViewCards({ name, content, late, definition }: View): JSX.Element {
  const tools = (
    <>
      <Standing content={content} />
      <a href={link("sql", { q: allRows(name) })}>{t("Open in SQL")}</a>
    </>
  );
  const options = definition?.options ? `WITH (${text(definition.options)})\n` : "";
  return (
    <>
      <Card title={name} tools={tools}>
        {content instanceof Error ? (
          <Problem>{content.message}</Problem>
        ) : (
          <Rows name={name} content={content} />
        )}
      </Card>
      <Card title={t("Late events")}>
        <Late late={late} />
      </Card>
      <Card title={pinnedVersion.value === undefined ? t("Definition") : t("Definition now")}>
        <pre>{options + text(definition?.query)}</pre>
      </Card>
    </>
  );
}
