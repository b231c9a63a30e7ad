// The queries that the server is working on, each with a way to cancel it.

import type { JSX } from "preact";
import { records, type Row, sql } from "../../api";
import { bytes, duration, text } from "../../format";
import { every, Loaded, useAction, useLoad } from "../../load";
import { Badge, Card, Empty, Problem } from "../../parts";
import { Table } from "../../table";
import { t } from "../../words";

const REFRESH_MS = 1000;
const QUERIES = "SELECT id, state, seconds, memory_bytes, query FROM system.queries ORDER BY id";

async function readQueries(signal: AbortSignal): Promise<Row[]> {
  return records(await sql(signal, QUERIES)).filter(({ query }) => query !== QUERIES);
}

function stateName(state: string): string {
  const names: Record<string, string> = {
    queued: t("queued"),
    running: t("running"),
    "waiting for the client": t("waiting for the client"),
    stopping: t("stopping"),
  };
  return names[state] ?? state;
}

export function Queries(): JSX.Element {
  const load = useLoad(readQueries, [], every(REFRESH_MS));
  const action = useAction();
  // CALL takes no parameters, so the id is made a number.
  const cancel = ({ id }: Row): void => action.run(() => sql(undefined, `CALL cancel_query(${Number(id)})`));
  return (
    <Card title={t("Running queries")}>
      {action.failure && <Problem>{action.failure}</Problem>}
      <Loaded load={load}>
        {(queries) =>
          queries.length ? (
            <Table
              stacks
              rows={queries}
              rowKey={({ id }) => text(id)}
              columns={[
                { title: "id", cell: ({ id }) => text(id), style: "number" },
                { title: t("Status"), cell: ({ state }) => <Badge>{stateName(text(state))}</Badge> },
                { title: t("Time"), cell: ({ seconds }) => duration(seconds), style: "number" },
                { title: t("Memory"), cell: (row) => bytes(row.memory_bytes), style: "number" },
                {
                  title: "SQL",
                  cell: ({ query }) => <pre class="clipped">{text(query)}</pre>,
                  style: "wide",
                },
                {
                  title: "",
                  cell: (row) => (
                    <button disabled={row.state === "stopping"} onClick={() => cancel(row)}>
                      {t("Cancel")}
                    </button>
                  ),
                },
              ]}
            />
          ) : (
            <Empty>{t("No query is running.")}</Empty>
          )
        }
      </Loaded>
      <p class="quiet">{t("A token without the scope admin sees only its own queries.")}</p>
    </Card>
  );
}
