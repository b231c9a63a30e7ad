// Chooses a chart for a query's result. Its columns of numbers are drawn as lines if the other
// columns are times, and otherwise as bars that are named after those columns.

import type { JSX } from "preact";
import type { Cell, Result } from "../api";
import { isNumber, text, wallClock } from "../format";
import { t } from "../words";
import { Bars } from "./bars";
import { COLOURS } from "./colours";
import { type Plot, TimeChart } from "./time";

export const MOST_CATEGORIES = 500;
const TIME_TYPES = ["time", "timestamp", "date"];

function linesOf({ columns, rows }: Result, timeColumn: number, numbers: number[]): Plot {
  const points = rows.map((row) => ({ row, x: wallClock(row[timeColumn]) }));
  points.sort((one, other) => one.x - other.x);
  return {
    kind: "lines",
    x: { label: columns[timeColumn]?.name ?? "", values: points.map(({ x }) => x) },
    series: numbers.map((at) => ({
      label: columns[at]?.name ?? "",
      values: points.map(({ row }) => (isNumber(row[at]) ? Number(row[at]) : null)),
    })),
  };
}

/** Gives nothing for a result that no chart suits. */
export function chartOf(result: Result, label: string): JSX.Element | undefined {
  const { columns, rows } = result;
  const places = columns.map((_, at) => at);
  const numbers = places.filter((at) => at > 0 && rows.some((row) => isNumber(row[at])));
  const others = places.filter((at) => !numbers.includes(at));
  const areTimes =
    others.every((at) => TIME_TYPES.includes(columns[at]?.type ?? "")) &&
    rows.every((row) => Number.isFinite(wallClock(row[0])));
  if (!numbers.length || (!areTimes && rows.length > MOST_CATEGORIES)) return undefined;
  const drawn = numbers.slice(0, COLOURS.length);
  const category = (row: Cell[]): { name: string; values: Cell[] } => ({
    name: others.map((at) => (row[at] === null ? "NULL" : text(row[at]))).join(" "),
    values: drawn.map((at) => row[at] ?? null),
  });
  const series = drawn.map((at) => columns[at]?.name ?? "");
  return (
    <>
      {areTimes ? (
        <TimeChart plot={linesOf(result, 0, drawn)} label={label} />
      ) : (
        <Bars of={{ series, rows: rows.map(category) }} label={label} />
      )}
      {drawn.length < numbers.length && (
        <p class="quiet">{t("The chart shows the first {} columns of numbers.", drawn.length)}</p>
      )}
    </>
  );
}
