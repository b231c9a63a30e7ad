// The rows that changed between two versions, each with its events.

import type { JSX } from "preact";
import { type Cell, post } from "../api";
import { count, duration, signed, text } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, type Column, Empty, EntityLink, Notes, shown, Table, Time } from "../parts";
import { t } from "../words";

const MOST_LISTED = 100;

interface Cause {
  position: number;
  kind: "new" | "correction" | "void";
  entity_type: string;
  entity_id: string;
  event_id: string;
  source: string | null;
  business_time: string;
  record_time: string;
  late_seconds: Cell;
  corrected: { field: string; old: Cell; new: Cell }[];
  candidate: boolean;
}

interface ChangedRow {
  before: Cell[] | null;
  after: Cell[] | null;
  change: Cell[];
  event_count: number;
  events: { position: number; shares: Cell[] }[];
}

interface Explanation {
  from: number;
  to: number;
  columns: string[];
  key: number[];
  row_count: number;
  rows: ChangedRow[];
  event_count: number;
  events: Cause[];
  other_causes: string[];
  notes: string[];
}

type Listed = Cause & { shares: Cell[] };

function What({ event }: { event: Cause }): JSX.Element {
  const kinds = { new: t("new"), correction: t("correction"), void: t("void") };
  return (
    <>
      <span class="badge">{kinds[event.kind]}</span>{" "}
      {event.candidate && <span class="badge late">{t("candidate")}</span>}
      {event.corrected.map((it) => (
        <div key={it.field}>
          {it.field} <del>{shown(it.old)}</del> {event.kind === "correction" && <>→ {shown(it.new)}</>}
        </div>
      ))}
    </>
  );
}

function Events({ events, names }: { events: Listed[]; names: string[] }): JSX.Element | null {
  const shares = names.flatMap((title, at): Column<Listed>[] =>
    events.some(({ shares }) => text(shares[at]))
      ? [{ title, style: "number", cell: ({ shares }) => <strong>{signed(shares[at])}</strong> }]
      : [],
  );
  const columns: Column<Listed>[] = [
    { title: t("Event"), cell: (event) => event.event_id },
    { title: t("Entity"), cell: (event) => <EntityLink type={event.entity_type} id={event.entity_id} /> },
    { title: t("Kind"), cell: (event) => <What event={event} /> },
    { title: t("Source"), cell: (event) => event.source },
    { title: t("Business time"), cell: (event) => <Time of={event.business_time} /> },
    { title: t("Record time"), cell: (event) => <Time of={event.record_time} /> },
    { title: t("Late by"), cell: (event) => duration(event.late_seconds), style: "number" },
  ];
  return events.length ? <Table rows={events} columns={columns.toSpliced(2, 0, ...shares)} /> : null;
}

function Heading({ row, of }: { row: ChangedRow; of: Explanation }): JSX.Element {
  const { before, after, change } = row;
  const parts = of.columns.map((name, at) => {
    const [old, now] = [before?.[at], after?.[at]];
    if (of.key.includes(at) || !before || !after)
      return (
        <span>
          {name} <strong>{shown(after ? now : old)}</strong>
        </span>
      );
    return text(old) === text(now) ? null : (
      <span>
        {name} <del>{shown(old)}</del> → <strong>{shown(now)}</strong>{" "}
        {text(change[at]) && <span class="badge">{signed(change[at])}</span>}
      </span>
    );
  });
  return (
    <h3 class="change">
      {!(before && after) && (
        <span class={`badge ${after ? "good" : "bad"}`}>{after ? t("new row") : t("row gone")}</span>
      )}
      {parts}
    </h3>
  );
}

function Rows({ of }: { of: Explanation }): JSX.Element {
  const byPosition = new Map(of.events.map((event) => [event.position, event]));
  const placed = new Set(of.rows.flatMap((row) => row.events.map(({ position }) => position)));
  const others = of.events
    .filter(({ position }) => !placed.has(position))
    .map((event) => ({ ...event, shares: [] }));
  const more = (left: number) =>
    left > 0 && <p class="quiet">{t("And {} more, which reprise explain lists.", count(left))}</p>;
  return (
    <>
      <p>
        {t(
          "From version {} to {}. Changed rows: {}. Events: {}.",
          of.from,
          of.to,
          count(of.row_count),
          count(of.event_count),
        )}
      </p>
      <Notes of={[...of.other_causes, ...of.notes]} />
      {of.row_count === 0 && <Empty>{t("The result is the same at both.")}</Empty>}
      {of.rows.map((row) => (
        <>
          <Heading row={row} of={of} />
          <Events
            names={of.columns}
            events={row.events.map(({ position, shares }) => ({
              ...(byPosition.get(position) as Cause),
              shares,
            }))}
          />
          {more(row.event_count - row.events.length)}
        </>
      ))}
      {more(of.row_count - of.rows.length)}
      {others.length > 0 && <h3 class="change">{t("Needed too, though they belong to no one row")}</h3>}
      <Events names={[]} events={others} />
    </>
  );
}

export function Explained(question: { sql: string; from: string; to?: string }): JSX.Element {
  const { sql, from, to } = question;
  const load = useLoad(
    (signal) => post<Explanation>("explain", { sql, from, to, limit: MOST_LISTED }, signal),
    [sql, from, to],
  );
  return (
    <Card title={t("Why it changed")}>
      <Loaded load={load}>{(explanation) => <Rows of={explanation} />}</Loaded>
    </Card>
  );
}
