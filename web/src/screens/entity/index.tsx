// One entity on both clocks. Its sliders, its state and its timeline are read at one version, so a
// state never stands under another event's time.

import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import type { Row } from "../../api";
import { Card, Empty } from "../../parts";
import type { Reader } from "../../reader";
import { change, link, pageIn, route } from "../../route";
import { Following, useSnapshot } from "../../snapshot";
import { t } from "../../words";
import { type Life, readLife, type Subject } from "./life";
import { ArrivalPlot } from "./plot";
import { Slider } from "./slider";
import { type Point, readState, State } from "./state";
import { type Events, readEvents, Timeline } from "./timeline";

interface Portrait {
  life: Life;
  point: Point;
  fields: Row[];
  events: Events;
}

/** A record time after the reader's version would let later commits in, so the version stands for it. */
async function asKnownAt(reader: Reader, knownAt: string | undefined): Promise<Reader> {
  if (!knownAt) return reader;
  const query = "SELECT CAST($1 AS TIMESTAMPTZ) < record_time FROM system.versions WHERE version = $2";
  const [isEarlier] = await reader.firstRow(query, [knownAt, reader.version]);
  return isEarlier ? reader.knownAt(knownAt) : reader;
}

function Sliders({ life, point }: { life: Life; point: Point }): JSX.Element {
  const reset = (
    <button
      disabled={!point.at && !point.knownAt}
      onClick={() => change({ at: undefined, known_at: undefined, page: undefined })}
    >
      {t("Back to the latest")}
    </button>
  );
  return (
    <Card title={t("Point in time")} tools={reset}>
      <Slider label={t("Happened by")} parameter="at" stops={life.happened} />
      <Slider label={t("Known by")} parameter="known_at" stops={life.recorded} />
    </Card>
  );
}

export function Entity(subject: Subject): JSX.Element {
  const { at, known_at } = route.value.parameters;
  const point: Point = { at: at || undefined, knownAt: known_at || undefined };
  const page = pageIn("page");
  const knownLife = useRef<Life | undefined>(undefined);
  const read = async (reader: Reader): Promise<{ portrait?: Portrait }> => {
    const life = await readLife(reader, subject, knownLife.current);
    knownLife.current = life;
    if (!life.arrivals.length) return {};
    const earlier = await asKnownAt(reader, point.knownAt);
    const fields = await readState(earlier, subject, point.at);
    const events = await readEvents(earlier, subject, point.at, page);
    return { portrait: { life, point, fields, events } };
  };
  const load = useSnapshot(read, [point, page]);
  const title = (
    <>
      <a href={link("entities", { type: subject.type })}>{subject.type}</a> / {subject.id}
    </>
  );
  return (
    <Following title={title} load={load}>
      {({ portrait }) =>
        portrait ? (
          <>
            <Sliders life={portrait.life} point={point} />
            <div class="columns">
              <State fields={portrait.fields} point={portrait.point} life={portrait.life} />
              <ArrivalPlot life={portrait.life} />
            </div>
            <Timeline events={portrait.events} late={portrait.life.late} />
          </>
        ) : (
          <Empty>{t("No entity was found.")}</Empty>
        )
      }
    </Following>
  );
}
