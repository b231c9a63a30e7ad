// Finding an entity. The search goes through the events, and not through the entity tables, so it
// covers every type at once and also finds an entity that has been deleted.

import type { JSX } from "preact";
import { records, type Row } from "../api";
import { Choice, Field, Form, named } from "../controls";
import { count, text } from "../format";
import { Badge, Card, Empty, EntityLink, NoEvents, shown, Time } from "../parts";
import type { Page, Reader } from "../reader";
import { change, pageIn, route } from "../route";
import { Following, useSnapshot } from "../snapshot";
import { quoted } from "../statements";
import { type Column, ServerPager, Table } from "../table";
import { t } from "../words";

/** Every entity table has these columns before its fields. */
const OWN_COLUMNS = [
  "entity_id",
  "event_count",
  "first_business_time",
  "event_type",
  "business_time",
  "position",
  "_version",
];

interface Match {
  type: string;
  id: string;
  recorded: string;
  /** An entity that is deleted, or whose events are all void or rejected, has none. */
  state?: Row;
}

interface Found {
  types: string[];
  page: Page;
  matches: Match[];
  /** The names of the fields, if all matches on the page have one type. */
  fields: string[];
}

function readPage(reader: Reader, type: string, find: string, page: number): Promise<Page> {
  const query = `SELECT entity_type, entity_id, max(record_time) AS recorded, max(position) AS last FROM events
    WHERE ($1 = '' OR entity_type = $1) AND strpos(lower(entity_id), lower($2)) > 0 GROUP BY 1, 2`;
  return reader.page({ query, order: "entity_id = $2 DESC, last DESC", parameters: [type, find] }, page);
}

async function readFound(reader: Reader, type: string, find: string, wanted: number): Promise<Found> {
  const types = await reader.rows("SELECT DISTINCT entity_type FROM events ORDER BY 1");
  const page = await readPage(reader, type, find, wanted);
  const matches = records(page.result).map((row): Match => ({
    type: text(row.entity_type),
    id: text(row.entity_id),
    recorded: text(row.recorded),
  }));
  const byType = new Set(matches.map((match) => match.type));
  let fields: string[] = [];
  for (const name of byType) {
    const own = matches.filter((match) => match.type === name);
    const ids = own.map(({ id }) => id);
    const places = ids.map((_, at) => `$${at + 1}`).join(", ");
    const result = await reader.sql(
      `SELECT * FROM entities.${quoted(name)} WHERE entity_id IN (${places})`,
      ids,
    );
    const states = new Map(records(result).map((row) => [row.entity_id, row]));
    for (const match of own) match.state = states.get(match.id);
    if (byType.size === 1)
      fields = result.columns.map((it) => it.name).filter((it) => !OWN_COLUMNS.includes(it));
  }
  return { types: types.map((row) => text(row.entity_type)), page, matches, fields };
}

function Matches({ matches, fields, page }: Found): JSX.Element {
  if (!matches.length) return <Empty>{t("No entity was found.")}</Empty>;
  const columns: Column<Match>[] = [
    {
      title: t("Entity"),
      cell: ({ type, id, state }) => (
        <>
          <EntityLink type={type} id={id} /> {!state && <Badge tone="bad">{t("deleted or void")}</Badge>}
        </>
      ),
    },
    { title: t("Entity type"), cell: ({ type }) => type },
    { title: t("Last event"), cell: ({ state }) => text(state?.event_type) },
    ...fields.map((name): Column<Match> => ({ title: name, cell: ({ state }) => shown(state?.[name]) })),
    { title: t("Last recorded"), cell: ({ recorded }) => <Time of={recorded} /> },
  ];
  return (
    <>
      <Table rows={matches} columns={columns} />
      <ServerPager of={page} parameter="page" />
    </>
  );
}

export function Entities(): JSX.Element {
  const { type = "", find = "" } = route.value.parameters;
  const page = pageIn("page");
  const load = useSnapshot((reader) => readFound(reader, type, find, page), [type, find, page]);
  const tools = (found: Found): JSX.Element => (
    <Form onSubmit={({ find }) => change({ find, page: undefined })}>
      <span class="quiet">{t("Entities: {}", count(found.page.total))}</span>
      <Choice
        label={t("Entity type")}
        value={type}
        options={[["", t("all types")], ...named(found.types)]}
        onChange={(type) => change({ type, page: undefined })}
      />
      <Field name="find" label={t("Entity id")} value={find} />
      <button>{t("Find")}</button>
    </Form>
  );
  return (
    <Following title={t("Entities")} load={load}>
      {(found) =>
        found.types.length ? (
          <Card title={t("Changed last")} tools={tools(found)}>
            <Matches {...found} />
          </Card>
        ) : (
          <NoEvents />
        )
      }
    </Following>
  );
}
