// Calls to the server that this page came from. An answer is either whole or an error, and a lost
// connection is an error of its own kind, because the page recovers from that one by itself.

import { signal } from "@preact/signals";
import { t } from "./words";

/** A larger result would make the page slow. */
const RESULT_BYTES = 64 << 20;
/** A proxy answers with these when the server behind it is gone. */
const GATEWAY_STATUSES = [502, 503, 504];

/** A number with digits that a JavaScript number would lose. */
export class Digits {
  constructor(private readonly text: string) {}

  toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }
}

/** No whole answer came, so the server may or may not have done the work. */
export class Disconnected extends Error {
  constructor() {
    super(t("The connection broke before the answer was complete. The server may have stopped."));
  }
}

export type Cell = null | boolean | number | string | Digits | Cell[] | { [name: string]: Cell };
export type Row = Record<string, Cell>;
export type Parameters = Record<string, string | undefined>;

export interface Result {
  columns: { name: string; type: string }[];
  notices: string[];
  rows: Cell[][];
}

/** The token lasts as long as the browser's tab. */
export const token = signal(sessionStorage.getItem("token") ?? "");
export const needsToken = signal(false);

export function signIn(secret: string): void {
  sessionStorage.setItem("token", secret);
  token.value = secret;
  needsToken.value = false;
}

function keepDigits(_: string, value: unknown, context?: { source?: string }): unknown {
  const source = typeof value === "number" ? context?.source : undefined;
  return source === undefined || source === String(value) ? value : new Digits(source);
}

async function readText(response: Response): Promise<string> {
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  let text = "";
  let bytes = 0;
  while (reader) {
    const chunk = await reader.read().catch(() => {
      throw new Disconnected();
    });
    if (chunk.done) break;
    bytes += chunk.value.length;
    if (bytes > RESULT_BYTES) {
      await reader.cancel();
      throw new Error(t("The result is too large for this page. Add LIMIT, or use reprise export."));
    }
    text += decoder.decode(chunk.value, { stream: true });
  }
  return text + decoder.decode();
}

async function send(path: string, signal?: AbortSignal, body?: object): Promise<string> {
  const secret = token.value;
  const headers = secret ? { Authorization: `Bearer ${secret}` } : undefined;
  const request = { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers, signal };
  const response = await fetch(`v1/${path}`, request).catch(() => {
    throw new Disconnected();
  });
  const text = await readText(response);
  if (response.ok) return text;
  // The refusal of an earlier token may arrive after the user has given another.
  if (response.status === 401 && secret === token.value) needsToken.value = true;
  if (response.headers.get("Content-Type")?.includes("json")) {
    throw new Error((JSON.parse(text) as { detail: string }).detail);
  }
  if (GATEWAY_STATUSES.includes(response.status)) throw new Disconnected();
  throw new Error(`${response.status} ${response.statusText}`);
}

export async function get<T>(path: string, signal: AbortSignal): Promise<T> {
  return JSON.parse(await send(path, signal)) as T;
}

export async function post<T>(path: string, body: object, signal?: AbortSignal): Promise<T> {
  return JSON.parse((await send(path, signal, body)) || "null", keepDigits) as T;
}

/** Builds a query string from the parameters that have a value. */
export function search(parameters: Parameters): string {
  const given = Object.entries(parameters).filter(([, value]) => value) as [string, string][];
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** `where` may name a `branch`, and the bounds `at` and `known_at`. */
export function sql(
  signal: AbortSignal | undefined,
  text: string,
  parameters: Cell[] = [],
  where: Parameters = {},
): Promise<Result> {
  return post(`sql${search(where)}`, { sql: text, parameters }, signal);
}

export function records(result: Result): Row[] {
  const record = (row: Cell[]): Row =>
    Object.fromEntries(result.columns.map(({ name }, at) => [name, row[at] ?? null]));
  return result.rows.map(record);
}
