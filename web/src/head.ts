// The head is the newest version of the chosen branch. The page asks for it every second, and so
// learns both of new commits and of a server that has gone or come back.

import { effect, signal } from "@preact/signals";
import { Disconnected, get, needsToken, search } from "./api";
import { branch } from "./route";

const POLL_MS = 1000;
/** A server that is silent for so long counts as gone. */
const SILENCE_MS = 15_000;

export interface Status {
  version: number;
  entity_types: number;
  views: number;
  archive_files: number;
  archive_bytes: number;
  log_bytes: number;
  free_disk_bytes: number;
  server: string | null;
  cluster: { is_writer: boolean; writer: string | null; lag_seconds: number } | null;
  write_failure: string | null;
}

/** It is unset until the server has answered for the chosen branch, and while it refuses to. */
export const head = signal<Status | undefined>(undefined);
/** It is unset while the server answers. */
export const lostSince = signal<Date | undefined>(undefined);

let asked = 0;
let newestAnswered = 0;

/** Asks for the head now, and tells the whole page what came of it. */
export async function readHead(signal: AbortSignal): Promise<Status> {
  const line = branch.peek();
  asked += 1;
  const number = asked;
  const publish = (status: Status | undefined, lost: Date | undefined): void => {
    // Answers can overtake each other, and an older one must not set the head back.
    if (signal.aborted || line !== branch.peek() || number < newestAnswered) return;
    newestAnswered = number;
    head.value = status;
    lostSince.value = lost;
  };
  try {
    const limited = AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)]);
    const status = await get<Status>(`status${search({ branch: line })}`, limited);
    publish(status, undefined);
    return status;
  } catch (error) {
    if (error instanceof Disconnected) publish(head.peek(), lostSince.peek() ?? new Date());
    else publish(undefined, undefined);
    throw error;
  }
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

async function poll(signal: AbortSignal): Promise<void> {
  await sleep(0);
  while (!signal.aborted) {
    // A failure has been published, and the screens show what it means for them.
    await readHead(signal).catch(() => undefined);
    await sleep(POLL_MS);
  }
}

export function watchHead(): void {
  effect(() => {
    // Reading the branch makes the effect start anew for another one.
    void branch.value;
    head.value = undefined;
    if (needsToken.value) return;
    const stop = new AbortController();
    void poll(stop.signal);
    return () => stop.abort();
  });
}
