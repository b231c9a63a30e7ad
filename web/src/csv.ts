// A result as a CSV file. A spreadsheet would run text that starts like a formula, so such text gets
// an apostrophe before it. That changes the value, so the page tells the user of it.

import type { Cell, Result } from "./api";
import { text } from "./format";

function looksLikeFormula(cell: Cell): boolean {
  return typeof cell === "string" && /^[=+\-@\t\r]/.test(cell);
}

function linesOf(result: Result): Cell[][] {
  return [result.columns.map(({ name }) => name), ...result.rows];
}

/** Counts the cells that a download changes. */
export function countFormulas(result: Result): number {
  return linesOf(result).reduce((sum, line) => sum + line.filter(looksLikeFormula).length, 0);
}

function field(cell: Cell): string {
  const guarded = looksLikeFormula(cell) ? `'${text(cell)}` : text(cell);
  return /[",\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

export function download(result: Result): void {
  const lines = linesOf(result).map((line) => `${line.map(field).join(",")}\r\n`);
  const anchor = document.createElement("a");
  // The byte order mark tells Excel that the file is UTF-8.
  anchor.href = URL.createObjectURL(new Blob(["\ufeff", lines.join("")], { type: "text/csv" }));
  anchor.download = "result.csv";
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}
