// Materialized views, as they change.

import type { JSX } from "preact";
import { type Cell, quoted, records, sql } from "../api";
import { Chart } from "../chart";
import { bytes, count, text } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, Empty, ResultTable, Table, Time } from "../parts";
import { link, route } from "../route";
import { t } from "../words";
import { plotOf } from "./sql";

const REFRESH_MS = 1500;
const MOST_LISTED = 500;

function View({ name }: { name: string }): JSX.Element {
  const all = `SELECT * FROM ${quoted(name)}`;
  const rows = useLoad(
    (signal) => sql(signal, `${all} ORDER BY 1 DESC LIMIT ${MOST_LISTED}`),
    [],
    REFRESH_MS,
  );
  const missed = `SELECT event_id, entity_type, entity_id, source_system, business_time, record_time
    FROM late_events($1) ORDER BY position DESC LIMIT ${MOST_LISTED}`;
  const late = useLoad((signal) => sql(signal, missed, [name]), [], REFRESH_MS);
  const definition = useLoad(
    (signal) => sql(signal, `SHOW MATERIALIZED VIEW ${quoted(name)}`).then(records),
    [],
  );
  const tools = (
    <>
      <span class="badge good">{t("live")}</span>
      <a href={link("sql", { q: all })}>{t("Open in SQL")}</a>
    </>
  );
  return (
    <>
      <Card title={name} tools={tools}>
        <Loaded load={rows}>
          {(result) => {
            const plot = plotOf(result);
            return (
              <>
                {plot && <Chart plot={plot} label={name} />}
                <ResultTable result={result} />
                {result.rows.length === MOST_LISTED && (
                  <p class="quiet">{t("Only the first {} rows are shown.", MOST_LISTED)}</p>
                )}
              </>
            );
          }}
        </Loaded>
      </Card>
      <Card title={t("Late events")}>
        <Loaded load={late}>
          {(result) =>
            result.rows.length ? (
              <ResultTable result={result} />
            ) : (
              <Empty>{t("No event has missed its window.")}</Empty>
            )
          }
        </Loaded>
      </Card>
      <Card title={t("Definition")}>
        <Loaded load={definition}>
          {([view]) => (
            <pre>
              {[view?.options && `WITH (${text(view.options)})`, view?.query]
                .filter(Boolean)
                .map(text)
                .join("\n")}
            </pre>
          )}
        </Loaded>
      </Card>
    </>
  );
}

function Listing({ views }: { views: Record<string, Cell>[] }): JSX.Element {
  const name = route.value.parameters.name ?? text(views[0]?.name);
  return (
    <>
      <Card title={t("All views")}>
        <Table
          rows={views}
          isMarked={(view) => view.name === name}
          columns={[
            {
              title: t("Name"),
              cell: (view) => <a href={link("views", { name: text(view.name) })}>{text(view.name)}</a>,
            },
            {
              title: t("Status"),
              cell: (view) => (
                <span class={`badge ${view.error ? "bad" : "good"}`}>
                  {view.error ? t("failed") : t("current")}
                </span>
              ),
            },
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
      <View key={name} name={name} />
    </>
  );
}

export function Views(): JSX.Element {
  const load = useLoad((signal) => sql(signal, "SELECT * FROM system.views").then(records), [], REFRESH_MS);
  const example = "CREATE MATERIALIZED VIEW totals AS SELECT entity_type, count(*) FROM events GROUP BY 1";
  return (
    <>
      <h1>{t("Views")}</h1>
      <Loaded load={load}>
        {(views) =>
          views.length ? (
            <Listing views={views} />
          ) : (
            <Empty command={example}>{t("There are no views yet. Make one in SQL.")}</Empty>
          )
        }
      </Loaded>
    </>
  );
}
