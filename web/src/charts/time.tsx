// Bars, lines and points over time, drawn by uPlot. Times are seconds on the clock of the store's
// zone, and the chart treats them as UTC so that the browser's own zone does not shift them.

import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { tick } from "../format";
import { theme } from "../theme";
import { language } from "../words";
import { axisOver } from "./bars";
import { colourOf } from "./colours";

const HEIGHT = 260;
const DAY_SECONDS = 86400;
const YEAR_SECONDS = 365.2425 * DAY_SECONDS;
const LETTER_PIXELS = 7;

export interface Plot {
  kind: "bars" | "lines" | "points";
  /** The times are in rising order. */
  x: { label: string; values: number[] };
  /** The values of points are times too. */
  series: { label: string; values: (number | null)[] }[];
  yLabel?: string;
}

interface Scaled {
  scale: uPlot.Scale;
  ticks: uPlot.Axis;
}

function stamp(seconds: number): { date: string; clock: string } {
  const [date = "", clock = ""] = new Date(Math.round(seconds * 1000)).toISOString().split(/[TZ]/);
  return { date, clock };
}

function timeInLegend(_: uPlot, seconds: number | null): string {
  if (seconds === null) return "–";
  const { date, clock } = stamp(seconds);
  return `${date} ${clock.replace(".000", "")}`;
}

/** A tick is as short as the distance between ticks allows. The first tick of a day has its date. */
function timeTicks(_: uPlot, ticks: number[], _axis: number, _space: number, step: number): string[] {
  const example = step < 1 ? "00:00:00.000" : step < 60 ? "00:00:00" : "00:00";
  return ticks.map(stamp).map(({ date, clock }, at, all) => {
    if (step >= DAY_SECONDS) return date;
    const short = clock.slice(0, example.length);
    return all[at - 1]?.date === date ? short : `${short}\n${date}`;
  });
}

/** uPlot's own ticks are at most a century apart, and it draws none if those would be too close. */
const TICKS_BY_YEARS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000].map(
  (years) => years * YEAR_SECONDS,
);

/** uPlot counts its steps from 1970, and round years are easier to read. */
function roundYears(_: uPlot, _axis: number, low: number, high: number, step: number): number[] {
  const yearZero = -1970 * YEAR_SECONDS;
  const first = yearZero + Math.ceil((low - yearZero) / step) * step;
  return Array.from({ length: Math.floor((high - first) / step) + 1 }, (_, at) => first + at * step);
}

function yearTicks(_: uPlot, ticks: number[]): string[] {
  return ticks.map((seconds) => String(Math.round(1970 + seconds / YEAR_SECONDS)));
}

/** Gives the scale and the ticks for some times. `halfBar` is the least margin on each side. */
function timeAxis(times: (number | null)[], halfBar = 0): Scaled {
  const { low, high } = axisOver(times.filter((time) => time !== null));
  // uPlot would stretch a single time over years, so the margins are set here.
  const margin = high > low ? Math.max((high - low) * 0.04, halfBar, 0.002) : 2;
  const range = (): [number, number] => (low <= high ? [low - margin, high + margin] : [0, 1]);
  if (high - low < 100 * YEAR_SECONDS) return { scale: { time: true, range }, ticks: { values: timeTicks } };
  return {
    scale: { time: false, range },
    ticks: { incrs: TICKS_BY_YEARS, splits: roundYears, values: yearTicks },
  };
}

function widthOfLabels(_: uPlot, labels: string[] | null): number {
  const lines = (labels ?? []).flatMap((label) => label.split("\n"));
  return 24 + LETTER_PIXELS * Math.max(2, ...lines.map((line) => line.length));
}

function styled(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(name);
}

function seriesOf({ kind, series }: Plot): uPlot.Series[] {
  return series.map(({ label }, at): uPlot.Series => {
    const stroke = styled(colourOf(at));
    if (kind === "points") {
      const points = { show: true, size: 7 + 4 * at, fill: stroke };
      return { label, stroke, value: timeInLegend, paths: () => null, points };
    }
    // uPlot's own legend rounds to three places.
    const value = (_: uPlot, number: number | null): string => (number === null ? "–" : String(number));
    if (kind === "lines") return { label, stroke, value, width: 2 };
    const paths = uPlot.paths.bars?.({ size: [0.8, 60, 2] });
    return { label, stroke, value, fill: stroke, width: 0, paths, points: { show: false } };
  });
}

function halfBarOf({ kind, x }: Plot): number {
  if (kind !== "bars" || x.values.length < 2) return 0;
  return axisOver(x.values.slice(1).map((value, at) => value - Number(x.values[at]))).low * 0.6;
}

/** Counts get no ticks between whole numbers. */
function numberAxis(values: (number | null)[]): Scaled {
  const areWhole = values.every((value) => value === null || Number.isInteger(value));
  const label = (value: number): string => (areWhole && !Number.isInteger(value) ? "" : tick(value));
  return {
    scale: { range: (_, low, high) => uPlot.rangeNum(Math.min(low, 0), Math.max(high, 0), 0.1, true) },
    ticks: { values: (_, ticks) => ticks.map(label) },
  };
}

function options(plot: Plot, width: number): uPlot.Options {
  const line = { stroke: styled("--line"), width: 1 };
  const axis = { stroke: styled("--quiet"), grid: line, ticks: line, labelFont: "12px system-ui" };
  const x = timeAxis(plot.x.values, halfBarOf(plot));
  const values = plot.series.flatMap((series) => series.values);
  const y = plot.kind === "points" ? timeAxis(values) : numberAxis(values);
  return {
    width,
    height: HEIGHT,
    padding: [12, 36, 0, 0],
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    cursor: { drag: { x: false } },
    scales: { x: x.scale, y: y.scale },
    axes: [
      { ...axis, ...x.ticks, space: 90, label: plot.yLabel && plot.x.label },
      {
        ...axis,
        ...y.ticks,
        space: plot.kind === "points" ? 50 : 30,
        label: plot.yLabel,
        size: widthOfLabels,
      },
    ],
    series: [{ label: plot.x.label, value: timeInLegend }, ...seriesOf(plot)],
  };
}

export function TimeChart({ plot, label }: { plot: Plot; label: string }): JSX.Element {
  const place = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = place.current;
    if (!element) return;
    const data: uPlot.AlignedData = [plot.x.values, ...plot.series.map(({ values }) => values)];
    const chart = new uPlot(options(plot, element.clientWidth), data, element);
    const resizing = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    return () => {
      resizing.disconnect();
      chart.destroy();
    };
  }, [JSON.stringify(plot), theme.value, language.value]);
  return <div class="chart" role="img" aria-label={label} ref={place} />;
}
