// Loading, with its three states.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { token } from "./api";
import { t } from "./words";

export interface Load<T> {
  /** It stays while the next one loads. */
  value?: T;
  error?: string;
  isLoading: boolean;
  retry: () => void;
}

/** Loads again when `inputs` change, and `repeatMs` after each answer. */
export function useLoad<T>(
  fetch: (signal: AbortSignal) => Promise<T>,
  inputs: unknown[],
  repeatMs?: number,
): Load<T> {
  const [tries, setTries] = useState(0);
  const key = JSON.stringify([...inputs, tries, token.value]);
  const [state, setState] = useState<{ value?: T; error?: string; key?: string }>({});
  useEffect(() => {
    const stop = new AbortController();
    let timer: number | undefined;
    const run = async () => {
      const found = await fetch(stop.signal).then(
        (value) => ({ value }),
        (error: Error) => ({ error: error.message }),
      );
      if (stop.signal.aborted) return;
      setState({ ...found, key });
      if (repeatMs) timer = setTimeout(run, repeatMs);
    };
    void run();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [key]);
  return { ...state, isLoading: state.key !== key, retry: () => setTries(tries + 1) };
}

export function Loaded<T>({
  load,
  children,
}: {
  load: Load<T>;
  children: (value: T) => ComponentChildren;
}): JSX.Element {
  if (load.error !== undefined && !load.isLoading) {
    return (
      <div class="problem" role="alert">
        <p>{load.error}</p>
        <button onClick={load.retry}>{t("Try again")}</button>
      </div>
    );
  }
  return (
    <div aria-busy={load.isLoading}>
      {load.value === undefined ? (
        <p class="quiet" role="status">
          {t("Loading…")}
        </p>
      ) : (
        children(load.value)
      )}
    </div>
  );
}
