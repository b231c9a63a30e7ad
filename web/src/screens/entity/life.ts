// An entity's life is the two times of each of its events. The sliders stop at them, and the plot
// sets one against the other.

import { compareTimes, text } from "../../format";
import type { Reader } from "../../reader";

/** The event type of a void. */
export const VOID = "reprise.void";
const OWN_EVENTS = "events WHERE entity_type = $1 AND entity_id = $2";

export interface Subject {
  type: string;
  id: string;
}

export interface Arrival {
  position: number;
  happened: string;
  recorded: string;
  /** It was overtaken, or took far longer to arrive than the entity's events usually do. */
  isLate: boolean;
}

export interface Life {
  /** It is the same as long as no event of the entity is added or erased. */
  fingerprint: string;
  arrivals: Arrival[];
  late: Set<number>;
  /** The distinct business times, in order. */
  happened: string[];
  /** The distinct record times, in order. Those of voids are among them. */
  recorded: string[];
}

type Stored = [
  position: number,
  happened: string,
  recorded: string,
  isVoid: boolean,
  isRevision: boolean,
  isOvertaken: boolean,
];

function stopsOf(times: string[]): string[] {
  return [...new Set(times)].sort(compareTimes);
}

function arrivalsOf(rows: Stored[]): Arrival[] {
  const delay = ([, happened, recorded]: Stored): number => Date.parse(recorded) - Date.parse(happened);
  const delays = Float64Array.from(rows, delay).sort();
  const usual = delays[(delays.length - 1) >> 1] ?? 0;
  const longest = Math.max(usual * 10, usual + 60_000);
  return rows.map((row) => {
    const [position, happened, recorded, , isRevision, isOvertaken] = row;
    return { position, happened, recorded, isLate: !isRevision && (isOvertaken || delay(row) > longest) };
  });
}

/** A life can have 100,000 events, so `known` is used again if it still holds. */
export async function readLife(reader: Reader, { type, id }: Subject, known?: Life): Promise<Life> {
  const fingerprint = text(
    await reader.firstRow(`SELECT count(*), max(position) FROM ${OWN_EVENTS}`, [type, id]),
  );
  if (known?.fingerprint === fingerprint) return known;
  const query = `SELECT position, business_time, record_time,
      coalesce(event_type = '${VOID}', false), _supersedes IS NOT NULL,
      coalesce(business_time < max(business_time) OVER (ORDER BY position), false)
    FROM ${OWN_EVENTS} ORDER BY position`;
  const rows = (await reader.sql(query, [type, id])).rows as Stored[];
  const arrivals = arrivalsOf(rows.filter(([, , , isVoid]) => !isVoid));
  return {
    fingerprint,
    arrivals,
    late: new Set(arrivals.filter(({ isLate }) => isLate).map(({ position }) => position)),
    happened: stopsOf(arrivals.map(({ happened }) => happened)),
    recorded: stopsOf(rows.map(([, , recorded]) => recorded)),
  };
}

/** Gives the place of the last stop that is not after `time`, or -1. No time means the present. */
export function placeOf(stops: string[], time: string | undefined): number {
  if (time === undefined) return stops.length - 1;
  return stops.findLastIndex((stop) => compareTimes(stop, time) <= 0);
}
