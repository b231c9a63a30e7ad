// Finding an entity.

import type { JSX } from "preact";
import { quoted, sql } from "../api";
import { text } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, Choice, Empty, Form, ResultTable } from "../parts";
import { change, route } from "../route";
import { t } from "../words";
import { NoEvents } from "./overview";

const MOST_LISTED = 200;

function Listing({ types }: { types: string[] }): JSX.Element {
  const { type = types[0] ?? "", find = "" } = route.value.parameters;
  const query = `SELECT * EXCLUDE (first_business_time, position, _version) FROM entities.${quoted(type)}
    WHERE strpos(lower(entity_id), lower($1)) > 0 ORDER BY entity_id = $1 DESC, position DESC LIMIT ${MOST_LISTED}`;
  const load = useLoad(async (signal) => ({ type, result: await sql(signal, query, [find]) }), [type, find]);
  const tools = (
    <Form onSubmit={({ find }) => change({ find })}>
      <Choice
        label={t("Entity type")}
        value={type}
        options={types.map((name) => [name, name])}
        onChange={(type) => change({ type })}
      />
      <input
        key={find}
        name="find"
        type="search"
        defaultValue={find}
        aria-label={t("Entity id")}
        placeholder={t("Entity id")}
      />
      <button>{t("Find")}</button>
    </Form>
  );
  return (
    <Card title={t("Changed last")} tools={tools}>
      <Loaded load={load}>
        {({ type, result }) =>
          result.rows.length ? (
            <ResultTable result={result} entityType={type} />
          ) : (
            <Empty>{t("No entity was found.")}</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

export function Entities(): JSX.Element {
  const load = useLoad(async (signal) => {
    const tables = (await sql(signal, "SHOW TABLES")).rows.map(([name]) => text(name));
    return tables.filter((name) => name.startsWith("history.")).map((name) => name.slice("history.".length));
  }, []);
  return (
    <>
      <h1>{t("Entities")}</h1>
      <Loaded load={load}>{(types) => (types.length ? <Listing types={types} /> : <NoEvents />)}</Loaded>
    </>
  );
}
