// Calls to the server that this page came from.

import { signal } from "@preact/signals";
import { t } from "./words";

/** More than a page can hold and stay quick. */
const RESULT_BYTES = 64 << 20;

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

export type Cell = null | boolean | number | string | Digits | Cell[] | { [name: string]: Cell };

export interface Result {
  columns: { name: string; type: string }[];
  notices: string[];
  rows: Cell[][];
}

export interface Moment {
  at?: string;
  known_at?: string;
}

/** It lasts as long as the browser's tab. */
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
  let bytes = 0;
  const counted = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, output) {
      bytes += chunk.length;
      if (bytes > RESULT_BYTES) output.error(new Error("too large"));
      else output.enqueue(chunk);
    },
  });
  return new Response(response.body?.pipeThrough(counted)).text().catch((error: unknown) => {
    throw bytes > RESULT_BYTES
      ? new Error(t("The result is too large for this page. Add LIMIT, or use reprise export."))
      : error;
  });
}

async function send(path: string, signal?: AbortSignal, body?: object): Promise<string> {
  const headers = token.value ? { Authorization: `Bearer ${token.value}` } : undefined;
  const request = { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers, signal };
  const response = await fetch(`v1/${path}`, request).catch(() => {
    throw new Error(t("The server cannot be reached."));
  });
  const text = await readText(response);
  if (response.status === 401) needsToken.value = true;
  if (response.ok) return text;
  const isProblem = response.headers.get("Content-Type")?.includes("json");
  throw new Error(isProblem ? (JSON.parse(text) as { detail: string }).detail : response.statusText);
}

export async function get<T>(path: string, signal: AbortSignal): Promise<T> {
  return JSON.parse(await send(path, signal)) as T;
}

export async function post<T>(path: string, body: object, signal?: AbortSignal): Promise<T> {
  return JSON.parse((await send(path, signal, body)) || "null", keepDigits) as T;
}

export function search(parameters: Moment | Record<string, string | undefined>): string {
  const given = Object.entries(parameters).filter(([, value]) => value) as [string, string][];
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export function sql(
  signal: AbortSignal,
  text: string,
  parameters: Cell[] = [],
  moment: Moment = {},
): Promise<Result> {
  return post(`sql${search(moment)}`, { sql: text, parameters }, signal);
}

export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function records(result: Result): Record<string, Cell>[] {
  const record = (row: Cell[]) =>
    Object.fromEntries(result.columns.map(({ name }, at) => [name, row[at] ?? null]));
  return result.rows.map(record);
}
