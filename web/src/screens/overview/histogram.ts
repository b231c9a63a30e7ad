// Counts events over time. One event with a wrong clock, say in the year 1, would squeeze all others
// into a single bar, so a few events that lie far from the rest are counted apart.

import type { Cell } from "../../api";
import { wallClock } from "../../format";
import type { Reader } from "../../reader";

const MOST_BARS = 150;
const UNIT_SECONDS = {
  second: 1,
  minute: 60,
  hour: 3600,
  day: 86400,
  week: 604800,
  month: 2629800,
  year: 31557600,
};
/** At most this share of the events, or else one event, is left out at each end. */
const OUTLIER_SHARE = 0.02;
/** Events are left out only if that makes the chart so many times narrower. */
const LEAST_GAIN = 20;

export type Clock = "business_time" | "record_time";

interface Bar {
  /** The start of the bar, as the server wrote it. */
  start: Cell;
  seconds: number;
  events: number;
}

export interface Histogram {
  bars: Bar[];
  outliers: number;
}

function sum(bars: Bar[]): number {
  return bars.reduce((events, bar) => events + bar.events, 0);
}

/** Counts how many bars from the start hold no more than `allowed` events together. */
function barsWithin(bars: Bar[], allowed: number): number {
  let events = 0;
  let taken = 0;
  for (const bar of bars) {
    events += bar.events;
    if (events > allowed) break;
    taken += 1;
  }
  return taken;
}

/** Gives the bars that remain without the outliers, which are all if there is none. */
function withoutOutliers(bars: Bar[], barSeconds: number): Bar[] {
  const width = (some: Bar[]): number => Number(some.at(-1)?.seconds) - Number(some[0]?.seconds) + barSeconds;
  const allowed = Math.max(1, sum(bars) * OUTLIER_SHARE);
  const start = barsWithin(bars, allowed);
  const end = bars.length - barsWithin(bars.toReversed(), allowed);
  const core = [bars.slice(start, end), bars.slice(start), bars.slice(0, end)].find(
    (some) => sum(some) * 2 > sum(bars) && width(some) * LEAST_GAIN < width(bars),
  );
  if (!core) return bars;
  // The first and last events of the rest may have been trimmed with the outliers, and come back here.
  const low = Number(core[0]?.seconds) - 2 * width(core);
  const high = Number(core.at(-1)?.seconds) + 2 * width(core);
  return bars.filter(({ seconds }) => seconds >= low && seconds <= high);
}

/** Counts the events from `start` and before `end`. A bound that is null leaves that side open. */
async function readBars(
  reader: Reader,
  clock: Clock,
  start: Cell,
  end: Cell,
): Promise<{ bars: Bar[]; barSeconds: number }> {
  const events = `events WHERE ($1 IS NULL OR ${clock} >= CAST($1 AS TIMESTAMPTZ))
    AND ($2 IS NULL OR ${clock} < CAST($2 AS TIMESTAMPTZ))`;
  const [first, last] = await reader.firstRow(`SELECT min(${clock}), max(${clock}) FROM ${events}`, [
    start,
    end,
  ]);
  const span = wallClock(last) - wallClock(first);
  const fitting = Object.entries(UNIT_SECONDS).find(([, seconds]) => span <= seconds * MOST_BARS);
  const [unit, barSeconds] = fitting ?? ["year", UNIT_SECONDS.year];
  const query = `SELECT date_trunc('${unit}', ${clock}), count(*) FROM ${events} GROUP BY 1 ORDER BY 1`;
  const { rows } = await reader.sql(query, [start, end]);
  const bars = rows.map(([start = null, events]) => ({
    start,
    seconds: wallClock(start),
    events: Number(events),
  }));
  return { bars, barSeconds };
}

export async function readHistogram(
  reader: Reader,
  clock: Clock,
  keepsOutliers: boolean,
): Promise<Histogram> {
  const { bars, barSeconds } = await readBars(reader, clock, null, null);
  const kept = keepsOutliers ? bars : withoutOutliers(bars, barSeconds);
  if (kept.length === bars.length) return { bars, outliers: 0 };
  const next = bars.find(({ seconds }) => seconds > Number(kept.at(-1)?.seconds));
  const finer = await readBars(reader, clock, kept[0]?.start ?? null, next?.start ?? null);
  return { bars: finer.bars, outliers: sum(bars) - sum(finer.bars) };
}
