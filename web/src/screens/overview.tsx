// Events over time, their sources and lateness, and what they take on disk.

import type { JSX } from "preact";
import { get, records, sql } from "../api";
import { Chart, type Plot } from "../chart";
import { bytes, count, duration, text, wallClock } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, Choice, Empty, Figures, Table, Time } from "../parts";
import { change, link, route } from "../route";
import { t } from "../words";

interface Status {
  version: number;
  events: number;
  entity_types: number;
  archive_bytes: number;
  log_bytes: number;
  free_disk_bytes: number;
  write_failure: string | null;
}

const MOST_BARS = 150;
const UNITS = Object.entries({ second: 1, minute: 60, hour: 3600, day: 86400, week: 604800, month: 2629800 });

const SOURCES = `
  SELECT source_system, count(*) AS events, max(record_time) AS last,
    approx_percentile_cont(0.5) WITHIN GROUP (ORDER BY late) AS p50,
    approx_percentile_cont(0.99) WITHIN GROUP (ORDER BY late) AS p99, max(late) AS most
  FROM (SELECT *, CAST(CAST(record_time AS BIGINT) - CAST(business_time AS BIGINT) AS DOUBLE) / 1000000 AS late FROM events)
  GROUP BY 1 ORDER BY 2 DESC LIMIT 1000`;

const STORAGE = `
  SELECT entity_type, sum(event_count) AS events, count(*) AS files, sum(bytes) AS bytes
  FROM system.files GROUP BY 1 ORDER BY 4 DESC`;

function OverTime(): JSX.Element {
  const clock = route.value.parameters.clock === "record_time" ? "record_time" : "business_time";
  const clocks = { business_time: t("Business time"), record_time: t("Record time") };
  const load = useLoad(
    async (signal) => {
      const [first, last] =
        (await sql(signal, `SELECT min(${clock}), max(${clock}) FROM events`)).rows[0] ?? [];
      const [unit] = UNITS.find(([, size]) => wallClock(last) - wallClock(first) <= size * MOST_BARS) ?? [
        "year",
      ];
      return (
        await sql(
          signal,
          `SELECT date_trunc('${unit}', ${clock}), count(*) FROM events GROUP BY 1 ORDER BY 1`,
        )
      ).rows;
    },
    [clock],
  );
  const tools = (
    <Choice
      label={t("Clock")}
      value={clock}
      options={Object.entries(clocks)}
      onChange={(clock) => change({ clock })}
    />
  );
  return (
    <Card title={t("Events over time")} tools={tools}>
      <Loaded load={load}>
        {(rows) => {
          const plot: Plot = {
            kind: "bars",
            x: { label: clocks[clock], values: rows.map(([time]) => wallClock(time)) },
            series: [{ label: t("Events"), values: rows.map(([, events]) => Number(events)) }],
          };
          return <Chart plot={plot} label={t("Events over time")} />;
        }}
      </Loaded>
    </Card>
  );
}

function Sources(): JSX.Element {
  const load = useLoad((signal) => sql(signal, SOURCES).then(records), []);
  return (
    <Card title={t("Sources and lateness")}>
      <Loaded load={load}>
        {(rows) => (
          <Table
            rows={rows}
            columns={[
              {
                title: t("Source"),
                cell: (row) => text(row.source_system) || <span class="quiet">{t("not named")}</span>,
              },
              { title: t("Events"), cell: (row) => count(row.events), style: "number" },
              { title: "p50", cell: (row) => duration(row.p50), style: "number" },
              { title: "p99", cell: (row) => duration(row.p99), style: "number" },
              { title: t("Most"), cell: (row) => duration(row.most), style: "number" },
              { title: t("Last recorded"), cell: (row) => <Time of={row.last} /> },
            ]}
          />
        )}
      </Loaded>
      <p class="quiet">{t("Lateness is the time from when an event happened to when it was recorded.")}</p>
    </Card>
  );
}

function Storage({ status }: { status: Status }): JSX.Element {
  const load = useLoad((signal) => sql(signal, STORAGE).then(records), [status.archive_bytes]);
  return (
    <Card title={t("Storage")}>
      <Loaded load={load}>
        {(rows) => (
          <Table
            rows={rows}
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
      <p class="quiet">
        {t(
          "The log holds {} more. The disk has {} free.",
          bytes(status.log_bytes),
          bytes(status.free_disk_bytes),
        )}
      </p>
    </Card>
  );
}

export function NoEvents(): JSX.Element {
  return (
    <Empty command="reprise import orders.csv --entity-type orders --entity-id order_id --time updated_at">
      {t("The store has no events yet. Import a file, or send some to /v1/events.")}
    </Empty>
  );
}

export function Overview(): JSX.Element {
  const load = useLoad((signal) => get<Status>("status", signal), [], 5000);
  return (
    <Loaded load={load}>
      {(status) => (
        <>
          <h1>{t("Overview")}</h1>
          {status.write_failure && (
            <p class="problem" role="alert">
              {status.write_failure}
            </p>
          )}
          <Figures
            of={[
              [t("Events"), count(status.events)],
              [t("Entity types"), count(status.entity_types)],
              [t("Version"), status.version],
              [t("On disk"), bytes(status.archive_bytes + status.log_bytes)],
            ]}
          />
          {status.events === 0 ? (
            <NoEvents />
          ) : (
            <>
              <OverTime />
              <div class="columns">
                <Sources />
                <Storage status={status} />
              </div>
            </>
          )}
        </>
      )}
    </Loaded>
  );
}
