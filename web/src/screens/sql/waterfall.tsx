// A bridge between two totals, as a waterfall. Each part's bar starts where the one before it ended,
// so the parts lead from the old total to the new one.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Cell } from "../../api";
import { type Axis, axisOver, Bar } from "../../charts/bars";
import { Choice, type Option } from "../../controls";
import { count, signed, text, tick } from "../../format";
import { Card } from "../../parts";
import { Table } from "../../table";
import { t } from "../../words";

/** Parts that together move the total by less than this share would be too thin to see. */
const LEAST_VISIBLE_SHARE = 0.1;

export interface Bridge {
  by: string;
  columns: string[];
  before: Cell[];
  parts: { label: string; event_count: number | null; shares: Cell[] }[];
  after: Cell[];
}

interface Step {
  label: string;
  events?: number | null;
  amount: string;
  /** A total has none, and its bar starts at the axis's origin. */
  from?: number;
  to: number;
}

interface Props {
  bridge: Bridge;
  from: number;
  to: number;
}

function stepsOf({ bridge, from, to }: Props, column: number): Step[] {
  const total = (version: number, value: Cell | undefined): Step => ({
    label: t("Version {}", version),
    amount: text(value),
    to: Number(value),
  });
  const steps = [total(from, bridge.before[column])];
  for (const { label, event_count, shares } of bridge.parts) {
    const level = Number(steps.at(-1)?.to);
    const share = shares[column];
    steps.push({ label, events: event_count, amount: signed(share), from: level, to: level + Number(share) });
  }
  return [...steps, total(to, bridge.after[column])];
}

/** The totals' bars start at zero, unless the parts would then be too thin to see. */
function originOf({ low, high }: Axis): number {
  const span = high - low;
  if (span === 0 || span >= Math.abs(high) * LEAST_VISIBLE_SHARE) return 0;
  const round = 10 ** Math.floor(Math.log10(span));
  return low > 0 ? (Math.floor(low / round) - 1) * round : (Math.ceil(high / round) + 1) * round;
}

function colourOf({ from, to }: Step): string {
  if (from === undefined) return "--accent";
  return to >= from ? "--good" : "--bad";
}

export function Waterfall(props: Props): JSX.Element {
  const { by, columns } = props.bridge;
  const [column, setColumn] = useState(columns.length - 1);
  const steps = stepsOf(props, column);
  const levels = steps.map(({ to }) => to);
  const origin = originOf(axisOver(levels));
  const axis = axisOver([origin, ...levels]);
  const options = columns.map((name, at): Option => [String(at), name]);
  const tools = columns.length > 1 && (
    <Choice
      label={t("Column")}
      value={String(column)}
      options={options}
      onChange={(at) => setColumn(Number(at))}
    />
  );
  return (
    <Card title={t("From one total to the other")} tools={tools}>
      <div class="waterfall">
        <Table
          rows={steps}
          rowStyle={({ from }) => (from === undefined ? "marked" : undefined)}
          columns={[
            { title: by, cell: ({ label }) => label, style: "wrap" },
            { title: t("Events"), cell: ({ events }) => (events ? count(events) : ""), style: "number" },
            {
              title: columns[column] ?? "",
              cell: ({ amount }) => <strong>{amount}</strong>,
              style: "number",
            },
            {
              title: "",
              cell: (step) => (
                <Bar from={step.from ?? origin} to={step.to} axis={axis} colour={colourOf(step)} />
              ),
            },
          ]}
        />
      </div>
      {origin !== 0 && (
        <p class="note">{t("The bars of the totals start at {}, and not at 0.", tick(origin))}</p>
      )}
    </Card>
  );
}
