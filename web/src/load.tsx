// Loading, and keeping what was loaded current.
//
// There are two reasons to load again. When the user asks for something else, the load that is under
// way is of no use, and is aborted. When only the data has changed, it runs to its end and the next
// one follows, or else a slow screen would never appear while events keep arriving.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Disconnected } from "./api";
import { lostSince, sleep } from "./head";
import { Problem } from "./parts";
import { t } from "./words";

const TICK_MS = 100;
const RETRY_MS = 2000;
const LONGEST_REST_MS = 10_000;

export interface Load<T> {
  /** It stays while the next one loads, and while the connection is broken. */
  value?: T;
  error?: Error;
  /** It holds until what the user last asked for has arrived or failed. */
  isLoading: boolean;
  retry: () => void;
}

/** Tells whether a value that was loaded `ageMs` ago should be loaded again. */
export type IsOutdated<T> = (value: T, ageMs: number) => boolean;

export function every(ms: number): IsOutdated<unknown> {
  return (_, ageMs) => ageMs >= ms;
}

interface Outcome<T> {
  value?: T;
  error?: Error;
}

async function attempt<T>(work: () => Promise<T>): Promise<Outcome<T>> {
  try {
    return { value: await work() };
  } catch (error) {
    return { error: error as Error };
  }
}

/**
 * Loads anew when `inputs` change. With `isOutdated` it also follows the data, and tries again
 * after a failure. Without it, a request is never repeated unasked.
 */
export function useLoad<T>(
  fetch: (signal: AbortSignal) => Promise<T>,
  inputs: unknown[],
  isOutdated?: IsOutdated<T>,
): Load<T> {
  const [tries, setTries] = useState(0);
  const key = JSON.stringify([...inputs, tries]);
  const [state, setState] = useState<Outcome<T> & { key?: string }>({});
  const latest = useRef({ fetch, isOutdated });
  latest.current = { fetch, isOutdated };

  async function waitUntilDue({ value }: Outcome<T>, signal: AbortSignal): Promise<void> {
    const since = performance.now();
    const isDue = (ageMs: number): boolean => {
      if (lostSince.peek()) return false;
      return value === undefined ? ageMs >= RETRY_MS : Boolean(latest.current.isOutdated?.(value, ageMs));
    };
    while (!signal.aborted && !isDue(performance.now() - since)) await sleep(TICK_MS);
  }

  async function keepLoading(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const start = performance.now();
      const outcome = await attempt(() => latest.current.fetch(signal));
      if (signal.aborted) return;
      setState((old) => {
        const keepsValue = outcome.error instanceof Disconnected && old.key === key;
        return { value: keepsValue ? old.value : outcome.value, error: outcome.error, key };
      });
      if (!latest.current.isOutdated) return;
      // Resting for as long as the load took keeps one open page from occupying the server.
      await sleep(Math.min(performance.now() - start, LONGEST_REST_MS));
      await waitUntilDue(outcome, signal);
    }
  }

  useEffect(() => {
    const stop = new AbortController();
    void keepLoading(stop.signal);
    return () => stop.abort();
  }, [key]);
  const isLoading = state.key !== key;
  return {
    value: state.value,
    error: isLoading ? undefined : state.error,
    isLoading,
    retry: () => setTries(tries + 1),
  };
}

interface LoadedProps<T> {
  load: Load<T>;
  children: (value: T) => ComponentChildren;
}

export function Loaded<T>({ load, children }: LoadedProps<T>): JSX.Element {
  const { value, error, isLoading, retry } = load;
  // The frame tells of a lost server, above whatever was loaded before.
  const isTold = value !== undefined && lostSince.value !== undefined;
  return (
    <div aria-busy={isLoading}>
      {error && !isTold && <Problem onRetry={retry}>{error.message}</Problem>}
      {value !== undefined && children(value)}
      {value === undefined && !error && (
        <p class="quiet" role="status">
          {t("Loading…")}
        </p>
      )}
    </div>
  );
}

export interface Action {
  run: (work: () => Promise<unknown>) => void;
  failure?: string;
}

/** Runs what a button asks of the server, and remembers why the last attempt failed. */
export function useAction(): Action {
  const [failure, setFailure] = useState<string>();
  const run = (work: () => Promise<unknown>): void => {
    void attempt(work).then(({ error }) => setFailure(error?.message));
  };
  return { run, failure };
}
