// A question is work that the user has asked for and that may take long, such as a query. It shows
// how long it has been running, it can be stopped, and it is never repeated unasked.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { duration } from "./format";
import { type Load, Loaded, useLoad } from "./load";
import { t } from "./words";

const TICK_MS = 100;

export interface Question<T> extends Load<T> {
  stop: () => void;
}

/** The server stops a query when its connection closes, so stopping is aborting the request. */
export function useQuestion<T>(ask: (signal: AbortSignal) => Promise<T>, inputs: unknown[]): Question<T> {
  const stopper = useRef(new AbortController());
  const load = useLoad(async (signal) => {
    const own = new AbortController();
    stopper.current = own;
    try {
      return await ask(AbortSignal.any([signal, own.signal]));
    } catch (error) {
      throw own.signal.aborted ? new Error(t("You stopped the query.")) : error;
    }
  }, inputs);
  return { ...load, stop: () => stopper.current.abort() };
}

function Running({ onStop }: { onStop: () => void }): JSX.Element {
  const [seconds, setSeconds] = useState(0);
  useEffect(() => {
    const start = performance.now();
    const timer = setInterval(() => setSeconds((performance.now() - start) / 1000), TICK_MS);
    return () => clearInterval(timer);
  }, []);
  return (
    <div class="tools running">
      <button onClick={onStop}>{t("Stop")}</button>
      <span class="quiet" role="timer">
        {t("Running for {}", duration(seconds))}
      </span>
    </div>
  );
}

interface Props<T> {
  question: Question<T>;
  children: (value: T) => ComponentChildren;
}

export function Answered<T>({ question, children }: Props<T>): JSX.Element {
  const isFirst = question.isLoading && question.value === undefined;
  return (
    <>
      {question.isLoading && <Running onStop={question.stop} />}
      {!isFirst && <Loaded load={question}>{children}</Loaded>}
    </>
  );
}
