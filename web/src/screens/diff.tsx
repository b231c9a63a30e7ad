// Two runs side by side.

import type { JSX } from "preact";
import { get } from "../api";
import { count, duration } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, Choice, type Column, Empty, EntityLink, Form, Notes, Table } from "../parts";
import { change, route } from "../route";
import { t } from "../words";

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
  const entity = ({ entity }: Divergence) => (
    <EntityLink type={entity.split("/")[0]} id={entity.slice(entity.indexOf("/") + 1)} />
  );
  const percentiles = [...new Set(diff.sides.flatMap((side) => Object.keys(side.latency_ms)))];
  const latency = (ms: number | undefined) => (ms === undefined ? "–" : duration(ms / 1000));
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

function Compared({ query, state }: { query: string; state: string }): JSX.Element {
  const load = useLoad((signal) => get<Diff>(`diff?${query}`, signal), [query, state]);
  return <Loaded load={load}>{(diff) => <Sides diff={diff} />}</Loaded>;
}

export function Comparison({
  name,
  state,
  others,
}: {
  name: string;
  state: string;
  others: string[];
}): JSX.Element {
  const { against = "", ignore = "" } = route.value.parameters;
  const ignored = ignore
    .split(/[\s,]+/)
    .filter(Boolean)
    .map((path) => ["ignore", path]);
  const query = new URLSearchParams([["run", against], ["run", name], ...ignored]).toString();
  const options: [string, string][] = [
    ["", t("Compare with…")],
    ["recording", t("the recording")],
    ...others.map((other): [string, string] => [other, other]),
  ];
  const tools = (
    <Form onSubmit={({ ignore }) => change({ ignore })}>
      <Choice
        label={t("Compare with…")}
        value={against}
        options={options}
        onChange={(against) => change({ name, against })}
      />
      <input
        key={ignore}
        name="ignore"
        defaultValue={ignore}
        aria-label={t("Fields to ignore")}
        placeholder={t("Fields to ignore")}
      />
      <button>{t("Apply")}</button>
    </Form>
  );
  return (
    <Card title={t("Differences")} tools={tools}>
      {against ? (
        <Compared query={query} state={state} />
      ) : (
        <Empty>{t("Choose another run, or the recording.")}</Empty>
      )}
    </Card>
  );
}
