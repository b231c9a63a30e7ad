// How one table or view differs between two sides: its totals, and then each changed row.

import type { ComponentChildren, JSX } from "preact";
import type { Cell } from "../../api";
import { count, isNumber, signed, text } from "../../format";
import { More } from "../../more";
import { Badge, Card, Change, Notes, shown } from "../../parts";
import { type Column, Table } from "../../table";
import { t } from "../../words";

interface ChangedRow {
  before: Cell[] | null;
  after: Cell[] | null;
}

export interface Differing {
  name: string;
  columns: string[];
  key: number[];
  /** A side that lacks the table, or cannot compute it, has none. */
  row_counts: [number | null, number | null];
  totals: { column: string; before: Cell; after: Cell; change: Cell }[];
  changed_count: number;
  rows: ChangedRow[];
  notes: string[];
}

function Kind({ before, after }: ChangedRow): JSX.Element {
  if (!before) return <Badge tone="good">{t("new row")}</Badge>;
  if (!after) return <Badge tone="bad">{t("row gone")}</Badge>;
  return <Badge>{t("changed")}</Badge>;
}

function differs({ before, after }: ChangedRow, at: number): boolean {
  return before !== null && after !== null && JSON.stringify(before[at]) !== JSON.stringify(after[at]);
}

function cellOf(row: ChangedRow, at: number): ComponentChildren {
  if (differs(row, at)) return <Change from={row.before?.[at]} to={row.after?.[at]} />;
  return shown((row.after ?? row.before)?.[at]);
}

/** The key comes first and the changed columns next, so that a wide table shows them without scrolling. */
function columnsOf({ columns, key, rows }: Differing): Column<ChangedRow>[] {
  const rank = (at: number): number => {
    if (key.includes(at)) return 0;
    return rows.some((row) => differs(row, at)) ? 1 : 2;
  };
  const places = columns.map((_, at) => ({ at, rank: rank(at) })).sort((one, other) => one.rank - other.rank);
  return places.map(({ at }) => ({
    title: columns[at] ?? "",
    style: rows.some((row) => isNumber((row.after ?? row.before)?.[at])) ? "number" : undefined,
    cell: (row) => cellOf(row, at),
  }));
}

export function Difference({ of, onMore }: { of: Differing; onMore: () => void }): JSX.Element {
  const [before, after] = of.row_counts.map((rows) => (rows === null ? "–" : count(rows)));
  const summary = t("Rows: {} → {}. Differences: {}.", before ?? "", after ?? "", count(of.changed_count));
  const totals = of.totals.filter(({ change }) => Number(text(change)) !== 0);
  return (
    <Card title={of.name} tools={<span class="quiet">{summary}</span>}>
      <Notes of={of.notes} />
      {totals.length > 0 && (
        <p class="change">
          {totals.map(({ column, before, after, change }) => (
            <span>
              {t("sum of {}", column)} <Change from={before} to={after} /> <Badge>{signed(change)}</Badge>
            </span>
          ))}
        </p>
      )}
      {of.rows.length > 0 && (
        <Table rows={of.rows} columns={[{ title: "", cell: (row) => <Kind {...row} /> }, ...columnsOf(of)]} />
      )}
      <More listed={of.rows.length} total={of.changed_count} onMore={onMore} />
    </Card>
  );
}
