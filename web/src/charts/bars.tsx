// Bars that lie on their side. Each has a line of its own, so a name of any length stays readable,
// and its value stands beside it with all its digits.

import type { JSX } from "preact";
import type { Cell } from "../api";
import { text } from "../format";
import { colourOf } from "./colours";

/** The values at the left and the right end of the bars' track. */
export interface Axis {
  low: number;
  high: number;
}

export function axisOver(values: number[]): Axis {
  const finite = values.filter(Number.isFinite);
  return {
    low: finite.reduce((one, other) => Math.min(one, other), Infinity),
    high: finite.reduce((one, other) => Math.max(one, other), -Infinity),
  };
}

interface BarProps {
  from: number;
  to: number;
  axis: Axis;
  colour: string;
}

export function Bar({ from, to, axis, colour }: BarProps): JSX.Element {
  const percent = (length: number): string => `${(100 * length) / (axis.high - axis.low || 1)}%`;
  const style = {
    left: percent(Math.min(from, to) - axis.low),
    width: percent(Math.abs(to - from)),
    background: `var(${colour})`,
  };
  return <div class="track">{from !== to && <div class="bar" style={style} />}</div>;
}

export interface Categories {
  series: string[];
  rows: { name: string; values: Cell[] }[];
}

export function Bars({ of, label }: { of: Categories; label: string }): JSX.Element {
  const axis = axisOver([0, ...of.rows.flatMap(({ values }) => values.map(Number))]);
  return (
    <figure class="bars" aria-label={label}>
      <figcaption class="tools">
        {of.series.map((name, at) => (
          <span>
            <span style={{ color: `var(${colourOf(at)})` }}>■</span> {name}
          </span>
        ))}
      </figcaption>
      <div class="categories" tabIndex={0}>
        {of.rows.map(({ name, values }) => (
          <>
            <div class="name" style={{ gridRow: `span ${values.length}` }}>
              {name}
            </div>
            {values.map((value, at) => (
              <>
                <Bar from={0} to={Number(value) || 0} axis={axis} colour={colourOf(at)} />
                <div class="number">{text(value)}</div>
              </>
            ))}
          </>
        ))}
      </div>
    </figure>
  );
}
