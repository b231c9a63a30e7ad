// When each of an entity's events happened, against when it was recorded.

import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { axisOver } from "../../charts/bars";
import { type Plot, TimeChart } from "../../charts/time";
import { count, wallClock } from "../../format";
import { Card } from "../../parts";
import { language, t } from "../../words";
import type { Arrival, Life } from "./life";

/** Of points that lie closer than one part in so many of the plot, one is drawn. */
const PLOT_CELLS = 250;

function cellsOver(values: number[]): (value: number) => number {
  const { low, high } = axisOver(values);
  return (value) => Math.round(((value - low) / (high - low || 1)) * PLOT_CELLS);
}

function plotOf(arrivals: Arrival[]): Plot {
  const points = arrivals.map(({ recorded, happened, isLate }) => ({
    x: wallClock(recorded),
    y: wallClock(happened),
    isLate,
  }));
  const column = cellsOver(points.map(({ x }) => x));
  const row = cellsOver(points.map(({ y }) => y));
  const cells = new Map(points.map((point) => [`${column(point.x)} ${row(point.y)} ${point.isLate}`, point]));
  const drawn = [...cells.values()].sort((one, other) => one.x - other.x);
  const series = (label: string, isLate: boolean): Plot["series"][number] => ({
    label,
    values: drawn.map((point) => (point.isLate === isLate ? point.y : null)),
  });
  return {
    kind: "points",
    x: { label: t("Record time"), values: drawn.map(({ x }) => x) },
    series: [series(t("On time"), false), series(t("Late"), true)],
    yLabel: t("Business time"),
  };
}

export function ArrivalPlot({ life }: { life: Life }): JSX.Element {
  const plot = useMemo(() => plotOf(life.arrivals), [life, language.value]);
  const title = t("When it happened, and when it was recorded");
  const counts = t("Events: {}, late: {}", count(life.arrivals.length), count(life.late.size));
  return (
    <Card title={title} tools={<span class="quiet">{counts}</span>}>
      <TimeChart plot={plot} label={title} />
    </Card>
  );
}
