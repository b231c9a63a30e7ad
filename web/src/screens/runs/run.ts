// A run, as the server tells of it.

export interface Run {
  name: string;
  state: "running" | "paused" | "finished" | "interrupted";
  target: string;
  selected: number;
  delivered: number;
  failed: number;
  skipped: number;
  calls: number;
  unmatched_calls: number;
  clock: string | null;
  seconds_left: number | null;
  error: string | null;
  /** The server lists only the first few failed events and unmatched calls. */
  problems: string[];
}

export function done(run: Run): number {
  return run.delivered + run.failed + run.skipped;
}
