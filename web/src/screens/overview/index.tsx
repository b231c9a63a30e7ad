// The overview: how many events there are, when they happened, and where they came from.

import type { JSX } from "preact";
import { type Plot, TimeChart } from "../../charts/time";
import { Choice } from "../../controls";
import { bytes, count } from "../../format";
import { head } from "../../head";
import { Card, Figures, NoEvents } from "../../parts";
import type { Page, Reader } from "../../reader";
import { change, linkHere, pageIn, route } from "../../route";
import { Following, useSnapshot } from "../../snapshot";
import { t } from "../../words";
import { type Clock, type Histogram, readHistogram } from "./histogram";
import { SOURCES, Sources } from "./sources";
import { Storage } from "./storage";

interface Question {
  clock: Clock;
  keepsOutliers: boolean;
  page: number;
}

interface Summary extends Question {
  events: number;
  entityTypes: number;
  histogram: Histogram;
  sources: Page;
}

async function readSummary(reader: Reader, question: Question): Promise<Summary> {
  const [events, entityTypes] = await reader.firstRow(
    "SELECT count(*), count(DISTINCT entity_type) FROM events",
  );
  const histogram = await readHistogram(reader, question.clock, question.keepsOutliers);
  const sources = await reader.page(SOURCES, question.page);
  return { ...question, events: Number(events), entityTypes: Number(entityTypes), histogram, sources };
}

function OverTime({ of, chosen }: { of: Summary; chosen: Clock }): JSX.Element {
  const { bars, outliers } = of.histogram;
  const clocks = { business_time: t("Business time"), record_time: t("Record time") };
  const plot: Plot = {
    kind: "bars",
    x: { label: clocks[of.clock], values: bars.map(({ seconds }) => seconds) },
    series: [{ label: t("Events"), values: bars.map(({ events }) => events) }],
  };
  const drawn = bars.reduce((sum, { events }) => sum + events, 0);
  const tools = (
    <>
      <span class="quiet">{t("Events drawn: {}", count(drawn))}</span>
      <Choice
        label={t("Clock")}
        value={chosen}
        options={Object.entries(clocks)}
        onChange={(clock) => change({ clock })}
      />
    </>
  );
  return (
    <Card title={t("Events over time")} tools={tools}>
      <TimeChart plot={plot} label={t("Events over time")} />
      {outliers > 0 && (
        <p class="note">
          {t("Events that lie far from all others, and are not drawn: {}.", count(outliers))}{" "}
          <a href={linkHere({ outliers: "1" })}>{t("Draw them too")}</a>
        </p>
      )}
    </Card>
  );
}

function OnDisk(): JSX.Element {
  const status = head.value;
  return <>{status ? bytes(status.archive_bytes + status.log_bytes) : "–"}</>;
}

export function Overview(): JSX.Element {
  const { clock, outliers } = route.value.parameters;
  const question: Question = {
    clock: clock === "record_time" ? "record_time" : "business_time",
    keepsOutliers: Boolean(outliers),
    page: pageIn("page"),
  };
  const load = useSnapshot((reader) => readSummary(reader, question), [question]);
  return (
    <Following title={t("Overview")} load={load}>
      {(summary) =>
        summary.events === 0 ? (
          <NoEvents />
        ) : (
          <>
            <Figures
              of={[
                [t("Events"), count(summary.events)],
                [t("Entity types"), count(summary.entityTypes)],
                [t("Sources"), count(summary.sources.total)],
                [t("On disk now"), <OnDisk />],
              ]}
            />
            <OverTime of={summary} chosen={question.clock} />
            <Sources page={summary.sources} />
            <Storage />
          </>
        )
      }
    </Following>
  );
}
