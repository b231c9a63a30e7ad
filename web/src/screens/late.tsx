// The late events of one source or imported file. The one that took longest comes first.

import type { JSX } from "preact";
import { records } from "../api";
import { ARRIVALS, LATE_SECONDS } from "../arrivals";
import { Choice, type Option } from "../controls";
import { count, duration, text } from "../format";
import { Card, EntityLink, Time } from "../parts";
import type { Listing } from "../reader";
import { change, link, pageIn, route } from "../route";
import { Following, useSnapshot } from "../snapshot";
import { ServerPager, Table } from "../table";
import { t } from "../words";

const THRESHOLDS = [1, LATE_SECONDS, 3600, 86400];

export function LateEvents(): JSX.Element {
  const { source = "", file = "", beyond } = route.value.parameters;
  const threshold = THRESHOLDS.find((seconds) => String(seconds) === beyond) ?? LATE_SECONDS;
  const listing: Listing = {
    query: `SELECT * FROM (${ARRIVALS}) AS arrivals WHERE source = $1 AND file = $2 AND lateness > $3`,
    order: "lateness DESC, position",
    parameters: [source, file, threshold],
  };
  const page = pageIn("page");
  const load = useSnapshot((reader) => reader.page(listing, page), [listing, page]);
  const options = THRESHOLDS.map((seconds): Option => [
    String(seconds),
    t("later than {}", duration(seconds)),
  ]);
  const title = (
    <>
      <a href={link("")}>{t("Overview")}</a> / {source || file || t("not named")}
    </>
  );
  return (
    <Following title={title} load={load}>
      {(late) => (
        <Card
          title={t("Late events")}
          tools={
            <>
              <span class="quiet">{t("Events: {}", count(late.total))}</span>
              <Choice
                label={t("Late by")}
                value={String(threshold)}
                options={options}
                onChange={(beyond) => change({ beyond, page: undefined })}
              />
            </>
          }
        >
          <Table
            stacks
            rows={records(late.result)}
            columns={[
              { title: t("Event"), cell: (row) => text(row.event_id) },
              { title: t("Entity type"), cell: (row) => text(row.entity_type) },
              { title: t("Entity"), cell: (row) => <EntityLink type={row.entity_type} id={row.entity_id} /> },
              { title: t("Business time"), cell: (row) => <Time of={row.business_time} /> },
              { title: t("Record time"), cell: (row) => <Time of={row.record_time} /> },
              { title: t("Late by"), cell: (row) => duration(row.lateness), style: "number" },
            ]}
          />
          <ServerPager of={late} parameter="page" />
        </Card>
      )}
    </Following>
  );
}
