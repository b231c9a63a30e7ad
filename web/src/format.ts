// Values as text. Numbers keep the digits that the server gave them, and times keep their fractions.

import { type Cell, Digits } from "./api";
import { language } from "./words";

export function text(cell: Cell | undefined): string {
  if (cell === null || cell === undefined) return "";
  return typeof cell === "object" && !(cell instanceof Digits) ? JSON.stringify(cell) : String(cell);
}

export function isNumber(cell: Cell | undefined): boolean {
  return typeof cell === "number" || cell instanceof Digits;
}

export function signed(cell: Cell | undefined): string {
  return Number(text(cell)) > 0 ? `+${text(cell)}` : text(cell);
}

export function count(cell: Cell | undefined): string {
  return Number(cell ?? 0).toLocaleString(language.value);
}

function inUnits(amount: number, units: [string, number][]): string {
  const [unit, size] = units.findLast(([, size], at) => at === 0 || Math.abs(amount) >= size) ?? ["", 1];
  return (amount / size).toLocaleString(language.value, { style: "unit", unit, maximumFractionDigits: 1 });
}

export function duration(seconds: Cell | undefined): string {
  if (seconds === null || seconds === undefined) return "–";
  return inUnits(Number(seconds), [
    ["millisecond", 0.001],
    ["second", 1],
    ["minute", 60],
    ["hour", 3600],
    ["day", 86400],
  ]);
}

export function bytes(size: Cell | undefined): string {
  return inUnits(Number(size), [
    ["kilobyte", 1e3],
    ["megabyte", 1e6],
    ["gigabyte", 1e9],
    ["terabyte", 1e12],
  ]);
}

/** Writes a number for an axis: short if it is large, and with all that matters if it is small. */
export function tick(value: number): string {
  const size = Math.abs(value);
  if (size > 0 && size < 1e-5) return Number(value.toPrecision(4)).toExponential();
  const notation = size < 1e4 ? "standard" : "compact";
  return value.toLocaleString(language.value, { notation, maximumSignificantDigits: 6 });
}

/** The server writes times in the store's zone, and leaves out a fraction of zero. */
export function time(cell: Cell | undefined): string {
  return text(cell).replace("T", " ").replace(/Z$/, " UTC");
}

/** Orders two of the server's times. `Date` stops at milliseconds, so the fractions decide after it. */
export function compareTimes(one: string, other: string): number {
  const fraction = (written: string): number => Number(/\.\d+/.exec(written) ?? 0);
  return Date.parse(one) - Date.parse(other) || fraction(one) - fraction(other);
}

/** Gives the seconds on the clock of the store's zone, which is what charts show. */
export function wallClock(cell: Cell | undefined): number {
  const written = text(cell).replace(/(Z|[+-]\d\d:\d\d(:\d\d)?)$/, "");
  return Date.parse(written.includes("T") ? `${written}Z` : written) / 1000;
}

/** Writes a time of the browser's own, such as when it last heard from the server. */
export function clock(date: Date): string {
  return date.toLocaleTimeString(language.value);
}
