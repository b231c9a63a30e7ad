// Bars, lines and points, drawn by uPlot.

import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { count } from "./format";
import { theme } from "./theme";
import { language } from "./words";

const HEIGHT = 260;
const COLOURS = ["--accent", "--late", "--good", "--bad", "--quiet"];

export interface Plot {
  kind: "bars" | "lines" | "points";
  /** Seconds on a wall clock, in rising order, or the names of categories. */
  x: { label: string; values: number[] | string[] };
  /** The values of points are times too. */
  series: { label: string; values: (number | null)[] }[];
  yLabel?: string;
}

function stamp(seconds: number): string {
  return new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
}

/** As short as the distance between ticks allows. The first tick of a day has its date. */
function timeTicks(_: uPlot, ticks: number[], _axis: number, _space: number, step: number): string[] {
  return ticks.map((tick, at) => {
    const [date, clock] = [stamp(tick).slice(0, 10), stamp(tick).slice(11, step < 60 ? 19 : 16)];
    const isNewDay = at === 0 || !stamp(ticks[at - 1] ?? tick).startsWith(date);
    return step >= 86400 ? date : isNewDay ? `${clock}\n${date}` : clock;
  });
}

function options({ kind, x, series, yLabel }: Plot, width: number): uPlot.Options {
  const colour = (name: string) => getComputedStyle(document.documentElement).getPropertyValue(name);
  const names = typeof x.values[0] === "string" ? (x.values as string[]) : undefined;
  const line = { stroke: colour("--line"), width: 1 };
  const axis = { stroke: colour("--quiet"), grid: line, ticks: line, labelFont: "12px system-ui" };
  const gap = names
    ? 1
    : Math.min(
        ...(x.values as number[]).slice(1, 500).map((it, at) => it - Number(x.values[at])),
        86400 * 366,
      );
  const padded = (_: uPlot, low: number, high: number): [number, number] => {
    const margin =
      kind === "bars" && x.values.length > 1 ? gap * 0.6 : Math.max((high - low) * 0.04, names ? 1 : 2);
    return [low - margin, high + margin];
  };
  const asTime = (_: uPlot, value: number | null) => (value === null ? "–" : stamp(value));
  const drawn = series.map(({ label }, at): uPlot.Series => {
    const stroke = colour(COLOURS[at % COLOURS.length] ?? "");
    const bars = uPlot.paths.bars?.({ size: [0.8 - at * 0.15, 60] });
    if (kind === "bars")
      return { label, stroke, fill: stroke, width: 0, paths: bars, points: { show: false } };
    if (kind === "lines") return { label, stroke, width: 2 };
    return {
      label,
      stroke,
      value: asTime,
      paths: () => null,
      points: { show: true, size: 7 + 4 * at, fill: stroke },
    };
  });
  const ofNames = {
    incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500],
    values: (_: uPlot, ticks: number[]) => ticks.map((at) => names?.[at]?.slice(0, 14) ?? ""),
  };
  const numbers = (_: uPlot, ticks: number[]) =>
    ticks.map((tick) =>
      Math.abs(tick) < 1e4
        ? count(tick)
        : tick.toLocaleString(language.value, { notation: "compact", maximumFractionDigits: 2 }),
    );
  return {
    width,
    height: HEIGHT,
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    cursor: { drag: { x: false } },
    scales: {
      // uPlot would stretch a single time over years.
      x: { time: !names, range: (chart) => padded(chart, chart.data[0][0] ?? 0, chart.data[0].at(-1) ?? 0) },
      y:
        kind === "points"
          ? { time: true, range: padded }
          : { range: (_, low, high) => uPlot.rangeNum(Math.min(low, 0), Math.max(high, 0), 0.1, true) },
    },
    axes: [
      {
        ...axis,
        space: names ? 20 + 7 * Math.min(14, Math.max(...names.map((name) => name.length))) : 90,
        label: yLabel && x.label,
        ...(names ? ofNames : { values: timeTicks }),
      },
      {
        ...axis,
        label: yLabel,
        ...(kind === "points" ? { size: 96, space: 50, values: timeTicks } : { values: numbers }),
      },
    ],
    series: [{ label: x.label, value: names ? (_, at) => names[at] ?? "–" : asTime }, ...drawn],
  };
}

export function Chart({ plot, label }: { plot: Plot; label: string }): JSX.Element {
  const place = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = place.current;
    if (!element) return;
    const x = plot.x.values.map((value, at) => (typeof value === "string" ? at : value));
    const chart = new uPlot(
      options(plot, element.clientWidth),
      [x, ...plot.series.map(({ values }) => values)],
      element,
    );
    const resizing = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    return () => {
      resizing.disconnect();
      chart.destroy();
    };
  }, [JSON.stringify(plot), theme.value, language.value]);
  return <div class="chart" role="img" aria-label={label} ref={place} />;
}
