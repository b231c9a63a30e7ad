// One entity on both clocks.

import type { JSX } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { type Cell, get, type Moment, quoted, records, search, sql } from "../api";
import { Chart, type Plot } from "../chart";
import { count, duration, text, time, wallClock } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, Empty, PAGE_ROWS, Pager, shown, Table, Time } from "../parts";
import { change, link, route } from "../route";
import { t } from "../words";

/** Of points that lie closer than one part in so many of the plot, one is drawn. */
const PLOT_CELLS = 250;
const SLIDER_PAUSE_MS = 80;

interface Subject {
  type: string;
  id: string;
}

interface Arrival {
  position: number;
  happened: string;
  recorded: string;
  /** It was overtaken, or took far longer to arrive than the entity's events usually do. */
  isLate: boolean;
}

async function arrivals({ type, id }: Subject, signal: AbortSignal): Promise<Arrival[]> {
  const query = `SELECT position, business_time, record_time,
      coalesce(business_time < max(business_time) OVER (ORDER BY position), false)
    FROM events WHERE entity_type = $1 AND entity_id = $2 ORDER BY position`;
  const rows = (await sql(signal, query, [type, id])).rows as [number, string, string, boolean][];
  const delays = Float64Array.from(
    rows,
    ([, happened, recorded]) => Date.parse(recorded) - Date.parse(happened),
  );
  const usual = delays.toSorted()[(delays.length - 1) >> 1] ?? 0;
  const longest = Math.max(usual * 10, usual + 60_000);
  return rows.map(([position, happened, recorded, isOvertaken], at) => ({
    position,
    happened,
    recorded,
    isLate: isOvertaken || Number(delays[at]) > longest,
  }));
}

/** The distinct times in order. Within a millisecond, their fractions tell. */
function stopsOf(times: string[]): string[] {
  const stops = [...new Set(times)].map((stop) => ({
    stop,
    ms: Date.parse(stop),
    fraction: Number(/\.\d+/.exec(stop) ?? 0),
  }));
  return stops
    .sort((one, other) => one.ms - other.ms || one.fraction - other.fraction)
    .map(({ stop }) => stop);
}

/** A business time is shown in microseconds, and may have nanoseconds. */
function throughItsNanoseconds(at: string | undefined): string | undefined {
  return at?.replace(
    /(T[\d:]{8})\.?(\d{0,6})(?=[Z+-])/,
    (_, clock, digits) => `${clock}.${digits.padEnd(6, "0")}999`,
  );
}

function Slider({ label, name, stops }: { label: string; name: string; stops: string[] }): JSX.Element {
  const given = route.value.parameters[name];
  const placeOf = (time: string) => {
    const [exact, ms] = [stops.indexOf(time), Date.parse(time)];
    return exact >= 0
      ? exact
      : Math.max(
          0,
          stops.findLastIndex((stop) => Date.parse(stop) <= ms),
        );
  };
  const [dragged, setDragged] = useState<number>();
  const place = dragged ?? (given === undefined ? stops.length - 1 : placeOf(given));
  useEffect(() => {
    if (dragged === undefined) return;
    const timer = setTimeout(() => {
      change({ [name]: dragged === stops.length - 1 ? undefined : stops[dragged], page: undefined }, true);
      setDragged(undefined);
    }, SLIDER_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [dragged]);
  const shownTime = time(dragged === undefined && given ? given : stops[place]);
  return (
    <label class="slider">
      <span>{label}</span>
      <input
        type="range"
        aria-label={label}
        aria-valuetext={shownTime}
        min={0}
        max={stops.length - 1}
        value={place}
        disabled={stops.length < 2}
        onInput={(event) => setDragged(event.currentTarget.valueAsNumber)}
      />
      <output>{shownTime}</output>
    </label>
  );
}

function State({ type, id, moment, stops }: Subject & { moment: Moment; stops: Moment }): JSX.Element {
  const path = `entities/${encodeURIComponent(type)}/${encodeURIComponent(id)}/blame${search(moment)}`;
  const load = useLoad(
    async (signal) => ({ stops, fields: await get<Record<string, Cell>[]>(path, signal) }),
    [path],
  );
  return (
    <Card title={t("State")}>
      <Loaded load={load}>
        {({ stops, fields }) => {
          const isNew = (row: Record<string, Cell>) =>
            row.business_time === stops.at || row.record_time === stops.known_at;
          return fields.length === 0 ? (
            <Empty>{t("The entity has no fields at this point.")}</Empty>
          ) : (
            <Table
              rows={fields}
              isMarked={isNew}
              columns={[
                {
                  title: t("Field"),
                  style: "wrap",
                  cell: (row) => (
                    <>
                      {text(row.field)} {isNew(row) && <span class="badge">{t("changed")}</span>}
                    </>
                  ),
                },
                { title: t("Value"), cell: (row) => <strong>{shown(row.value)}</strong>, style: "wrap" },
                { title: t("Before"), cell: (row) => <del>{text(row.replaced)}</del>, style: "wrap" },
                {
                  title: t("Set by"),
                  cell: (row) =>
                    [row.event_id, row.actor, row.source_system].filter(Boolean).map(text).join(" · "),
                  style: "wrap",
                },
              ]}
            />
          );
        }}
      </Loaded>
    </Card>
  );
}

function plotOf(all: Arrival[]): Plot {
  const points = all.map(({ recorded, happened, isLate }) => ({
    x: wallClock(recorded),
    y: wallClock(happened),
    isLate,
  }));
  const cellOf = (axis: "x" | "y") => {
    const low = points.reduce((low, point) => Math.min(low, point[axis]), Infinity);
    const span = points.reduce((span, point) => Math.max(span, point[axis] - low), 1);
    return (value: number) => Math.round(((value - low) / span) * PLOT_CELLS);
  };
  const [column, row] = [cellOf("x"), cellOf("y")];
  const cells = new Map(points.map((point) => [`${column(point.x)} ${row(point.y)} ${point.isLate}`, point]));
  const drawn = [...cells.values()].sort((one, other) => one.x - other.x);
  const series = (label: string, isLate: boolean) => ({
    label,
    values: drawn.map((it) => (it.isLate === isLate ? it.y : null)),
  });
  return {
    kind: "points",
    x: { label: t("Record time"), values: drawn.map(({ x }) => x) },
    series: [series(t("On time"), false), series(t("Late"), true)],
    yLabel: t("Business time"),
  };
}

function Timeline({ type, id, moment, late }: Subject & { moment: Moment; late: Set<number> }): JSX.Element {
  const page = Math.max(0, Math.trunc(Number(route.value.parameters.page)) || 0);
  const events = `history.${quoted(type)} WHERE entity_id = $1`;
  const query = `SELECT position, business_time, record_time, event_type, event_id, source_system, _supersedes, payload
    FROM ${events} ORDER BY business_time DESC, shard_sequence DESC, position DESC LIMIT ${PAGE_ROWS} OFFSET ${page * PAGE_ROWS}`;
  const load = useLoad((signal) => sql(signal, query, [id], moment).then(records), [query, moment]);
  const total = useLoad((signal) => sql(signal, `SELECT count(*) FROM ${events}`, [id], moment), [moment]);
  const delay = (row: Record<string, Cell>) =>
    duration((Date.parse(text(row.record_time)) - Date.parse(text(row.business_time))) / 1000);
  return (
    <Card title={t("Timeline")} tools={<span class="quiet">{t("The latest first")}</span>}>
      <Loaded load={load}>
        {(rows) => (
          <Table
            rows={rows}
            columns={[
              { title: t("Business time"), cell: (row) => <Time of={row.business_time} /> },
              {
                title: t("Record time"),
                cell: (row) => (
                  <>
                    <Time of={row.record_time} />{" "}
                    {late.has(Number(row.position)) && (
                      <span class="badge late">{t("{} late", delay(row))}</span>
                    )}
                  </>
                ),
              },
              { title: t("Type"), cell: (row) => text(row.event_type) },
              {
                title: t("Event"),
                cell: (row) => (
                  <>
                    {text(row.event_id)}{" "}
                    {row._supersedes !== null && <span class="badge">{t("correction")}</span>}
                  </>
                ),
              },
              { title: t("Source"), cell: (row) => text(row.source_system) },
              { title: t("Payload"), cell: (row) => <code>{text(row.payload)}</code>, style: "wrap" },
            ]}
          />
        )}
      </Loaded>
      <Pager
        page={page}
        total={Number(total.value?.rows[0]?.[0] ?? 0)}
        onPage={(page) => change({ page: page ? String(page) : undefined })}
      />
    </Card>
  );
}

function Life({ all, ...subject }: Subject & { all: Arrival[] }): JSX.Element {
  const { at, known_at } = route.value.parameters;
  const moment = { at: throughItsNanoseconds(at), known_at };
  const { happened, recorded, late } = useMemo(
    () => ({
      happened: stopsOf(all.map((it) => it.happened)),
      recorded: stopsOf(all.map((it) => it.recorded)),
      late: new Set(all.filter((it) => it.isLate).map((it) => it.position)),
    }),
    [all],
  );
  const chart = useMemo(
    () => <Chart plot={plotOf(all)} label={t("When it happened, and when it was recorded")} />,
    [all, t("Late")],
  );
  const reset = (
    <button disabled={!at && !known_at} onClick={() => change({ at: undefined, known_at: undefined })}>
      {t("Back to now")}
    </button>
  );
  return (
    <>
      <Card title={t("Point in time")} tools={reset}>
        <Slider label={t("Happened by")} name="at" stops={happened} />
        <Slider label={t("Known by")} name="known_at" stops={recorded} />
      </Card>
      <div class="columns">
        <State
          {...subject}
          moment={moment}
          stops={{ at: at ?? (known_at ? undefined : happened.at(-1)), known_at: at ? undefined : known_at }}
        />
        <Card
          title={t("When it happened, and when it was recorded")}
          tools={<span class="quiet">{t("Events: {}, late: {}", count(all.length), count(late.size))}</span>}
        >
          {chart}
        </Card>
      </div>
      <Timeline {...subject} moment={moment} late={late} />
    </>
  );
}

export function Entity(subject: Subject): JSX.Element {
  const load = useLoad((signal) => arrivals(subject, signal), []);
  return (
    <>
      <h1>
        <a href={link("entities", { type: subject.type })}>{subject.type}</a> / {subject.id}
      </h1>
      <Loaded load={load}>
        {(all) => (all.length ? <Life {...subject} all={all} /> : <Empty>{t("No entity was found.")}</Empty>)}
      </Loaded>
    </>
  );
}
