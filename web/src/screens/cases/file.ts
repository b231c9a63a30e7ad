// Reads a case file, which is TOML, in the browser. The file may come from anyone, so each value is
// taken as text or as a number, and nothing is assumed of its shape.

import { parse } from "smol-toml";
import { t } from "../../words";

const FORMAT = 1;

/** One `[[event]]`: a call to the service, its call to a dependency, or an event with a payload. */
export interface Step {
  /** The steps of the file count from 0. */
  index: number;
  /** The events that are sent count from 0. A call to a dependency has the number of its cause. */
  sequence: number;
  method?: string;
  path?: string;
  dependency?: string;
  entityType?: string;
  entityId?: string;
  eventId?: string;
  eventType?: string;
  traceId?: string;
  position?: number;
  request?: string;
  answer: Answer;
  expected: Answer;
}

export interface Answer {
  status?: number;
  body?: string;
}

export interface Case {
  name: string;
  failsWhen?: string;
  needsCheck: boolean;
  steps: Step[];
}

function member(table: unknown, name: string): unknown {
  return typeof table === "object" && table !== null ? (table as Record<string, unknown>)[name] : undefined;
}

function textIn(table: unknown, name: string): string | undefined {
  const value = member(table, name);
  return typeof value === "string" ? value : undefined;
}

function numberIn(table: unknown, name: string): number | undefined {
  const value = member(table, name);
  return typeof value === "number" ? value : undefined;
}

function answerOf(table: unknown): Answer {
  return { status: numberIn(table, "status"), body: textIn(table, "body") };
}

function stepOf(event: unknown, index: number, sent: number): Step {
  const [, method, path] = /^\s*(\S+)\s+(.*)$/s.exec(textIn(event, "call") ?? "") ?? [];
  const dependency = textIn(event, "dependency");
  return {
    index,
    sequence: dependency === undefined ? sent : Math.max(0, sent - 1),
    method: method?.toUpperCase(),
    path,
    dependency,
    entityType: textIn(event, "entity_type"),
    entityId: textIn(event, "entity_id"),
    eventId: textIn(event, "event_id"),
    eventType: textIn(event, "event_type"),
    traceId: textIn(event, "trace_id"),
    position: numberIn(event, "position"),
    request: textIn(member(event, "request"), "body") ?? textIn(event, "payload"),
    answer: answerOf(member(event, "answer")),
    expected: answerOf(member(event, "expected")),
  };
}

export function readCase(name: string, text: string): Case {
  // A sequence number can have more digits than a JavaScript number holds.
  const file = parse(text, { integersAsBigInt: "asNeeded" });
  if (file.case !== FORMAT || !Array.isArray(file.event)) {
    throw new Error(t("This file is no case. A case starts with case = 1, and has an [[event]]."));
  }
  const steps: Step[] = [];
  let sent = 0;
  for (const event of file.event) {
    const step = stepOf(event, steps.length, sent);
    steps.push(step);
    if (step.dependency === undefined) sent += 1;
  }
  return { name, failsWhen: textIn(file, "fails_when"), needsCheck: file.needs_check === true, steps };
}
