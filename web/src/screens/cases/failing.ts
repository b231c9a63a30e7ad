// Finds the steps at which a case fails.
//
// A case's condition is SQL over the rows of a run. The page starts no run, so it builds those rows
// from the answers that the file has recorded, and has the server evaluate the condition on them.

import { type Cell, sql } from "../../api";
import { onlyReads } from "../../statements";
import { t } from "../../words";
import type { Step } from "./file";

type RunColumn = [name: string, type: "BIGINT" | "VARCHAR", value: (step: Step) => Cell | undefined];

const INDEX: RunColumn = ["step", "BIGINT", (step) => step.index];

/** These are the columns of a run that a recording can fill. */
const RUN_COLUMNS: RunColumn[] = [
  ["sequence", "BIGINT", (step) => step.sequence],
  ["position", "BIGINT", (step) => step.position],
  ["entity_type", "VARCHAR", (step) => step.entityType],
  ["entity_id", "VARCHAR", (step) => step.entityId],
  ["event_id", "VARCHAR", (step) => step.eventId],
  ["trace_id", "VARCHAR", (step) => step.traceId],
  ["dependency", "VARCHAR", (step) => step.dependency],
  ["method", "VARCHAR", (step) => step.method],
  ["path", "VARCHAR", (step) => step.path],
  ["request", "VARCHAR", (step) => (step.dependency === undefined ? undefined : step.request)],
  ["status", "BIGINT", (step) => step.answer.status],
  ["answer", "VARCHAR", (step) => step.answer.body],
  ["recorded_status", "BIGINT", (step) => step.answer.status],
  ["recorded_answer", "VARCHAR", (step) => step.answer.body],
];

/** In a run, a call to a dependency has the ids of the event that caused it. */
function withIdsOfCauses(steps: Step[]): Step[] {
  const causes = new Map(
    steps.filter((step) => step.dependency === undefined).map((step) => [step.sequence, step]),
  );
  return steps.map((step) => {
    const { position, entityType, entityId, eventId } = causes.get(step.sequence) ?? step;
    return { ...step, position, entityType, entityId, eventId };
  });
}

/** Gives the indexes of the steps for which the condition holds. */
export async function meeting(signal: AbortSignal, condition: string, steps: Step[]): Promise<number[]> {
  // The server gets only the columns that the condition names, as bodies can be large.
  const used = RUN_COLUMNS.filter(([name]) => new RegExp(`\\b${name}\\b`, "i").test(condition));
  const columns = [INDEX, ...used];
  const rows = withIdsOfCauses(steps).map((step) => columns.map(([, , value]) => value(step) ?? null));
  const selected = columns.map(
    ([name, type], at) => `CAST(json_value(item, '$[${at}]') AS ${type}) AS "${name}"`,
  );
  const query = `WITH items AS (SELECT unnest(steps) AS item FROM (SELECT $1 AS steps) AS given),
    recorded AS (SELECT ${selected.join(", ")} FROM items),
    judged AS (SELECT step, (\n${condition}\n) AS fails FROM recorded)
    SELECT step FROM judged WHERE fails ORDER BY step`;
  if (!onlyReads(query)) throw new Error(t("It has a semicolon, so it could hold a second statement."));
  return (await sql(signal, query, [JSON.stringify(rows)])).rows.map(([step]) => Number(step));
}

/** A case that has accepted a fix expects another status than the one that was recorded. */
export function missesExpectation({ answer, expected }: Step): boolean {
  return answer.status !== undefined && expected.status !== undefined && answer.status !== expected.status;
}
