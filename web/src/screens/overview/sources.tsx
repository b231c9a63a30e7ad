// Each source or imported file, with how late its events arrive.

import type { JSX } from "preact";
import { records, type Row } from "../../api";
import { ARRIVALS, LATE_SECONDS } from "../../arrivals";
import { count, duration, text } from "../../format";
import { Badge, Card, Time } from "../../parts";
import type { Listing, Page } from "../../reader";
import { link } from "../../route";
import { ServerPager, Table } from "../../table";
import { t } from "../../words";

export const SOURCES: Listing = {
  query: `SELECT source, file, count(*) AS events, max(record_time) AS last,
      count(*) FILTER (WHERE lateness > ${LATE_SECONDS}) AS late, max(lateness) AS most,
      approx_percentile_cont(0.5) WITHIN GROUP (ORDER BY lateness) AS p50,
      approx_percentile_cont(0.99) WITHIN GROUP (ORDER BY lateness) AS p99
    FROM (${ARRIVALS}) AS arrivals GROUP BY 1, 2`,
  order: "events DESC, source, file",
};

function Name({ of }: { of: Row }): JSX.Element {
  if (of.source) return <>{text(of.source)}</>;
  if (!of.file) return <span class="quiet">{t("not named")}</span>;
  return (
    <>
      {text(of.file)} <Badge>{t("file")}</Badge>
    </>
  );
}

function LateLink({ of }: { of: Row }): JSX.Element {
  if (!of.late) return <>0</>;
  return <a href={link("late", { source: text(of.source), file: text(of.file) })}>{count(of.late)}</a>;
}

export function Sources({ page }: { page: Page }): JSX.Element {
  return (
    <Card title={t("Sources and lateness")}>
      <Table
        stacks
        rows={records(page.result)}
        columns={[
          { title: t("Source"), cell: (row) => <Name of={row} />, style: "wrap" },
          { title: t("Events"), cell: (row) => count(row.events), style: "number" },
          { title: t("Late events"), cell: (row) => <LateLink of={row} />, style: "number" },
          { title: "≈ p50", cell: (row) => duration(row.p50), style: "number" },
          { title: "≈ p99", cell: (row) => duration(row.p99), style: "number" },
          { title: t("Most"), cell: (row) => duration(row.most), style: "number" },
          { title: t("Last recorded"), cell: (row) => <Time of={row.last} /> },
        ]}
      />
      <ServerPager of={page} parameter="page" />
      <p class="quiet">
        {t(
          "Lateness is the time from when an event happened to when it was recorded. Beyond {}, the event counts as late. The percentiles are approximate.",
          duration(LATE_SECONDS),
        )}
      </p>
    </Card>
  );
}
