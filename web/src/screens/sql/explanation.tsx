// The rows of a result that changed between two versions, each with the events that changed it.

import type { JSX } from "preact";
import { type Cell, post, search } from "../../api";
import { count, duration, signed, text } from "../../format";
import { More, useLimit } from "../../more";
import { Badge, Card, Change, Empty, EntityLink, Notes, shown, Time } from "../../parts";
import { Answered, useQuestion } from "../../question";
import { pinnedVersion } from "../../route";
import { openReader, VersionBar } from "../../snapshot";
import { type Column, Table, usePages } from "../../table";
import { t } from "../../words";
import { type Bridge, Waterfall } from "./waterfall";

const PAGE_CHANGES = 10;
const PAGE_EVENTS = 10;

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
  bridge: Bridge | null;
}

type Listed = Cause & { shares: Cell[] };

function What({ event }: { event: Cause }): JSX.Element {
  const kinds = { new: t("new"), correction: t("correction"), void: t("void") };
  return (
    <>
      <Badge>{kinds[event.kind]}</Badge> {event.candidate && <Badge tone="late">{t("candidate")}</Badge>}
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
  return events.length ? (
    <Table stacks pageSize={PAGE_EVENTS} rows={events} columns={columns.toSpliced(2, 0, ...shares)} />
  ) : null;
}

function Heading({ row, of }: { row: ChangedRow; of: Explanation }): JSX.Element {
  const { before, after, change } = row;
  const parts = of.columns.map((name, at) => {
    const old = before?.[at];
    const now = after?.[at];
    if (of.key.includes(at) || !before || !after)
      return (
        <span>
          {name} <strong>{shown(after ? now : old)}</strong>
        </span>
      );
    return text(old) === text(now) ? null : (
      <span>
        {name} <Change from={old} to={now} /> {text(change[at]) && <Badge>{signed(change[at])}</Badge>}
      </span>
    );
  });
  return (
    <h3 class="change">
      {!(before && after) && (
        <Badge tone={after ? "good" : "bad"}>{after ? t("new row") : t("row gone")}</Badge>
      )}
      {parts}
    </h3>
  );
}

function Rows({ of, onMore }: { of: Explanation; onMore: () => void }): JSX.Element {
  const { items, pager } = usePages(of.rows, PAGE_CHANGES);
  const byPosition = new Map(of.events.map((event) => [event.position, event]));
  const placed = new Set(of.rows.flatMap((row) => row.events.map(({ position }) => position)));
  const others = of.events
    .filter(({ position }) => !placed.has(position))
    .map((event) => ({ ...event, shares: [] }));
  const eventsOf = (row: ChangedRow): Listed[] =>
    row.events.map(({ position, shares }) => ({ ...(byPosition.get(position) as Cause), shares }));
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
      {items.map((row) => (
        <div key={of.rows.indexOf(row)}>
          <Heading row={row} of={of} />
          <Events names={of.columns} events={eventsOf(row)} />
          <More listed={row.events.length} total={row.event_count} onMore={onMore} />
        </div>
      ))}
      <div role="group" aria-label={t("Changed rows")}>
        {pager}
        <More listed={of.rows.length} total={of.row_count} onMore={onMore} />
      </div>
      {others.length > 0 && <h3 class="change">{t("Needed too, though they belong to no one row")}</h3>}
      <Events names={[]} events={others} />
    </>
  );
}

interface Props {
  sql: string;
  from: string;
  /** Without it, the explanation ends at the pinned version, or else at the newest. */
  to?: string;
  by?: string;
}

export function Explained({ sql, from, to, by }: Props): JSX.Element {
  const { limit, raise } = useLimit();
  const explain = async (signal: AbortSignal): Promise<Explanation> => {
    const { branch, version } = await openReader(signal);
    const body = { sql, from, to: to || String(version), by: by || undefined, limit };
    return post(`explain${search({ branch })}`, body, signal);
  };
  const question = useQuestion(explain, [limit, pinnedVersion.value]);
  const { value } = question;
  const tools = !to && <VersionBar of={value && { version: value.to }} onRefresh={question.retry} />;
  return (
    <>
      {value?.bridge && <Waterfall bridge={value.bridge} from={value.from} to={value.to} />}
      <Card title={t("Why it changed")} tools={tools}>
        <Answered question={question}>{(explanation) => <Rows of={explanation} onMore={raise} />}</Answered>
      </Card>
    </>
  );
}
