// Values as text.

import { type Cell, Digits, type Result } from "./api";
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

/** Without its fraction of a second. The server writes times in the store's zone. */
export function time(cell: Cell | undefined): string {
  return text(cell).replace("T", " ").replace(/\.\d+/, "").replace(/Z$/, " UTC");
}

/** Seconds on the clock of the store's zone, which is what charts show. */
export function wallClock(cell: Cell | undefined): number {
  const written = text(cell).replace(/(Z|[+-]\d\d:\d\d)$/, "");
  return Date.parse(written.includes("T") ? `${written}Z` : written) / 1000;
}

/** Text that starts like a formula stays text in a spreadsheet. */
export function csv(result: Result): string {
  const field = (cell: Cell) => {
    const guarded = typeof cell === "string" ? cell.replace(/^[=+\-@\t\r]/, "'$&") : text(cell);
    return /[",\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
  };
  const lines = [result.columns.map(({ name }) => name), ...result.rows];
  return `\ufeff${lines.map((line) => line.map(field).join(",")).join("\r\n")}\r\n`;
}
