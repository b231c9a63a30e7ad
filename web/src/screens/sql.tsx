// Queries, and their results as tables, charts and files.

import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { type Result, sql } from "../api";
import { Chart, type Plot } from "../chart";
import { Editor, type Schema } from "../editor";
import { count, csv, isNumber, text, wallClock } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, Empty, Form, ResultTable } from "../parts";
import { change, route } from "../route";
import { t } from "../words";
import { Explained } from "./explanation";

const FIRST_QUERY =
  "SELECT entity_type, event_type, count(*) AS events\nFROM events\nGROUP BY 1, 2\nORDER BY 3 DESC";
const MOST_CATEGORIES = 500;
const MOST_SERIES = 5;

/** A link that somebody else made must not change the store. */
function onlyReads(query: string): boolean {
  return /^\s*(select|with|show|describe|values|\()[^;]*[;\s]*$/i.test(query);
}

async function schemaOf(signal: AbortSignal): Promise<Schema> {
  const query = "SELECT table_schema, table_name, column_name FROM information_schema.columns";
  const schema: Schema = {};
  for (const [space, table, column] of (await sql(signal, query)).rows) {
    (schema[`${text(space)}.${text(table)}`] ??= []).push(text(column));
  }
  return schema;
}

/** The columns of numbers, over the first column of times, or else over all other columns. */
export function plotOf({ columns, rows }: Result): Plot | undefined {
  const places = columns.map((_, at) => at);
  const numbers = places.filter((at) => at > 0 && rows.some((row) => isNumber(row[at])));
  const others = places.filter((at) => !numbers.includes(at));
  const [first = 0] = others;
  const areTimes =
    others.every((at) => ["time", "timestamp", "date"].includes(columns[at]?.type ?? "")) &&
    rows.every((row) => row[first] !== null);
  if (!numbers.length || (!areTimes && rows.length > MOST_CATEGORIES)) return undefined;
  const sorted = areTimes
    ? rows
        .map((row) => ({ row, x: wallClock(row[first]) }))
        .sort((a, b) => a.x - b.x)
        .map(({ row }) => row)
    : rows;
  const names = () => sorted.map((row) => others.map((at) => text(row[at])).join(" "));
  return {
    kind: areTimes ? "lines" : "bars",
    x: {
      label: columns[first]?.name ?? "",
      values: areTimes ? sorted.map((row) => wallClock(row[first])) : names(),
    },
    series: numbers.slice(0, MOST_SERIES).map((at) => ({
      label: columns[at]?.name ?? "",
      values: sorted.map((row) => (isNumber(row[at]) ? Number(text(row[at])) : null)),
    })),
  };
}

function download(result: Result): void {
  const href = URL.createObjectURL(new Blob([csv(result)], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "result.csv" }).click();
  URL.revokeObjectURL(href);
}

function Answer({ query }: { query: string }): JSX.Element {
  const load = useLoad((signal) => sql(signal, query), []);
  const result = load.value;
  const plot = useMemo(() => result && plotOf(result), [result]);
  const hasChart = Boolean(route.value.parameters.chart);
  const tools = result && (
    <>
      <span class="quiet">{t("Rows: {}", count(result.rows.length))}</span>
      <button
        disabled={!plot}
        aria-pressed={hasChart}
        onClick={() => change({ chart: hasChart ? undefined : "1" }, true)}
      >
        {t("Chart")}
      </button>
      <button onClick={() => download(result)}>{t("Download CSV")}</button>
    </>
  );
  return (
    <Card title={t("Result")} tools={tools}>
      <Loaded load={load}>
        {(result) => (
          <>
            {hasChart && plot && <Chart plot={plot} label={t("Chart")} />}
            <ResultTable result={result} />
          </>
        )}
      </Loaded>
    </Card>
  );
}

export function Sql(): JSX.Element {
  const { q: query, from, to } = route.value.parameters;
  const draft = useRef("");
  const [runs, setRuns] = useState(0);
  const [confirmed, setConfirmed] = useState<string>();
  const schema = useLoad(schemaOf, []);
  useEffect(() => setConfirmed((confirmed) => (confirmed === query ? confirmed : undefined)), [query]);
  const run = (between: { from?: string; to?: string }) => {
    change({ q: draft.current, from: between.from, to: between.to });
    setConfirmed(between.from ? undefined : draft.current);
    setRuns(runs + 1);
  };
  const outcome = () => {
    if (!query) return <Empty>{t("Press Run, or Ctrl+Enter. Ctrl+Space completes names.")}</Empty>;
    if (from) return <Explained key={runs} sql={query} from={from} to={to} />;
    if (query === confirmed || onlyReads(query)) return <Answer key={`${runs} ${query}`} query={query} />;
    return <Empty>{t("This may change the store, so it waits until you press Run.")}</Empty>;
  };
  return (
    <>
      <h1>SQL</h1>
      <section class="card">
        <Editor
          text={query ?? FIRST_QUERY}
          schema={schema.value}
          onEdit={(text) => (draft.current = text)}
          onRun={() => run({})}
        />
        <div class="tools spread">
          <button class="primary" onClick={() => run({})}>
            {t("Run")}
          </button>
          <Form key={`${from} ${to}`} onSubmit={run}>
            <label>
              {t("From")}{" "}
              <input name="from" defaultValue={from} placeholder={t("version, tag or time")} required />
            </label>
            <label>
              {t("To")} <input name="to" defaultValue={to} placeholder={t("now")} />
            </label>
            <button>{t("Explain the change")}</button>
          </Form>
        </div>
      </section>
      {outcome()}
    </>
  );
}
