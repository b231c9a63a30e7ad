// Two runs side by side. The comparison is made again whenever either run has moved on, and it says
// how far each of them was.

import type { JSX } from "preact";
import { get } from "../../api";
import { Choice, Field, Form, named, type Option } from "../../controls";
import { clock, count, duration } from "../../format";
import { Loaded, useLoad } from "../../load";
import { Card, Empty, EntityLink, Notes } from "../../parts";
import { change, route } from "../../route";
import { type Column, Table } from "../../table";
import { t } from "../../words";
import { done, type Run } from "./run";

interface Divergence {
  entity: string;
  event_id: string;
  field: string;
  values: (string | null)[];
}

interface Diff {
  sides: { name: string; latency_ms: Record<string, number> }[];
  events: number;
  differing_events: number;
  differing_entities: number;
  fields: { count: number; example: Divergence }[];
  first_divergences: Divergence[];
  problems: string[];
  notes: string[];
}

function Sides({ diff }: { diff: Diff }): JSX.Element {
  const sides = diff.sides.map(({ name }, side): Column<Divergence> => ({
    title: name,
    style: "wrap",
    cell: ({ values }) =>
      values[side] === null ? (
        <span class="quiet">{t("none")}</span>
      ) : (
        <code class={side ? "added" : "removed"}>{values[side]}</code>
      ),
  }));
  const field: Column<Divergence> = { title: t("Field"), cell: (it) => <code>{it.field}</code> };
  const entity = ({ entity }: Divergence): JSX.Element => (
    <EntityLink type={entity.split("/")[0]} id={entity.slice(entity.indexOf("/") + 1)} />
  );
  const percentiles = [...new Set(diff.sides.flatMap((side) => Object.keys(side.latency_ms)))];
  const latency = (ms: number | undefined): string => (ms === undefined ? "–" : duration(ms / 1000));
  return (
    <>
      <p>{t("Events that differ: {} of {}.", count(diff.differing_events), count(diff.events))}</p>
      <Notes of={[...diff.problems, ...diff.notes]} />
      {diff.differing_events > 0 && (
        <>
          <h3>{t("Fields that differ, each with an example")}</h3>
          <Table
            rows={diff.fields.map(({ count, example }) => ({ ...example, count }))}
            columns={[
              field,
              ...sides,
              { title: t("Events"), cell: (it) => count(it.count), style: "number" },
            ]}
          />
          <h3>{t("The first difference of each entity")}</h3>
          <Table
            rows={diff.first_divergences}
            columns={[
              { title: t("Entity"), cell: entity },
              field,
              ...sides,
              { title: t("Event"), cell: (it) => it.event_id },
            ]}
          />
          {diff.first_divergences.length < diff.differing_entities && (
            <p class="note">
              {t(
                "Only {} of {} are listed.",
                count(diff.first_divergences.length),
                count(diff.differing_entities),
              )}
            </p>
          )}
        </>
      )}
      {percentiles.length > 0 && (
        <>
          <h3>{t("Latency")}</h3>
          <Table
            rows={diff.sides}
            columns={[
              { title: t("Name"), cell: (side) => side.name },
              ...percentiles.map((title): Column<Diff["sides"][0]> => ({
                title,
                style: "number",
                cell: (side) => latency(side.latency_ms[title]),
              })),
            ]}
          />
        </>
      )}
    </>
  );
}

function progressOf(runs: Run[]): string {
  return JSON.stringify(runs.map((run) => [run.name, run.state, done(run), run.calls]));
}

interface Compared {
  diff: Diff;
  /** The runs as they were just before the comparison. */
  runs: Run[];
  time: Date;
}

function Followed({ query, runs }: { query: string; runs: Run[] }): JSX.Element {
  const compare = async (signal: AbortSignal): Promise<Compared> => {
    const time = new Date();
    return { diff: await get<Diff>(`diff?${query}`, signal), runs, time };
  };
  const load = useLoad(compare, [query], (old) => progressOf(old.runs) !== progressOf(runs));
  const howFar = (run: Run): string => `${run.name} ${count(done(run))} / ${count(run.selected)}`;
  return (
    <Loaded load={load}>
      {({ diff, runs, time }) => (
        <>
          <p class="quiet">{t("Compared at {}, with {}.", clock(time), runs.map(howFar).join(" · "))}</p>
          <Sides diff={diff} />
        </>
      )}
    </Loaded>
  );
}

export function Comparison({ name, runs }: { name: string; runs: Run[] }): JSX.Element {
  const { against = "", ignore = "" } = route.value.parameters;
  const ignored = ignore
    .split(/[\s,]+/)
    .filter(Boolean)
    .map((path) => ["ignore", path]);
  const query = new URLSearchParams([["run", against], ["run", name], ...ignored]).toString();
  const others = runs.map((run) => run.name).filter((other) => other !== name);
  const options: Option[] = [["", t("Compare with…")], ["recording", t("the recording")], ...named(others)];
  const tools = (
    <Form onSubmit={({ ignore }) => change({ ignore })}>
      <Choice
        label={t("Compare with…")}
        value={against}
        options={options}
        onChange={(against) => change({ name, against })}
      />
      <Field name="ignore" label={t("Fields to ignore")} value={ignore} />
      <button>{t("Apply")}</button>
    </Form>
  );
  return (
    <Card title={t("Differences")} tools={tools}>
      {against ? (
        <Followed query={query} runs={runs.filter((run) => [name, against].includes(run.name))} />
      ) : (
        <Empty>{t("Choose another run, or the recording.")}</Empty>
      )}
    </Card>
  );
}
