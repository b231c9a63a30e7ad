// The store's branches, and the comparison of two lines. A comparison reads whole tables, so it does
// not follow new commits. It says when either line has got some, and offers to compare again.

import type { JSX } from "preact";
import { get, post } from "../../api";
import { Choice, Field, Form, named } from "../../controls";
import { count } from "../../format";
import type { Status } from "../../head";
import { type Branch, MAIN, readBranches } from "../../lines";
import { every, Loaded, useLoad } from "../../load";
import { useLimit } from "../../more";
import { Card, Empty, Notes, Time } from "../../parts";
import { Answered, useQuestion } from "../../question";
import { branch, change, link, route } from "../../route";
import { Table } from "../../table";
import { t } from "../../words";
import { Difference, type Differing } from "./difference";

const REFRESH_MS = 1500;

interface Lines {
  branches: Branch[];
  mainVersion: number;
}

interface Sides {
  /** Without it, a branch is compared with the version that it started from. */
  from: string;
  to: string;
  query: string;
}

interface Comparison {
  sides: [string, string];
  tables: Differing[];
  notes: string[];
}

async function readLines(signal: AbortSignal): Promise<Lines> {
  const status = await get<Status>("status", signal);
  return { branches: await readBranches(signal), mainVersion: status.version };
}

/** Gives a text that changes when either side gets a commit, or is made anew. */
function fingerprint({ branches, mainVersion }: Lines, { from, to }: Sides): string {
  const stateOf = (side: string): unknown =>
    side === MAIN ? mainVersion : branches.find(({ name }) => name === side);
  return JSON.stringify([from, to].map(stateOf));
}

function Compared({ sides, lines }: { sides: Sides; lines: Lines }): JSX.Element {
  const { limit, raise } = useLimit();
  const compare = async (signal: AbortSignal): Promise<Comparison & { made: string }> => {
    const made = fingerprint(lines, sides);
    const names = sides.from ? { from: sides.from, to: sides.to } : { from: sides.to };
    const body = { ...names, sql: sides.query || undefined, limit };
    return { ...(await post<Comparison>("compare", body, signal)), made };
  };
  const question = useQuestion(compare, [limit]);
  return (
    <Answered question={question}>
      {({ sides: [first, second], tables, notes, made }) => (
        <>
          <p>{t("From {} to {}. Tables and views that differ: {}.", first, second, count(tables.length))}</p>
          {made !== fingerprint(lines, sides) && (
            <p class="note" role="status">
              {t("A side has got new commits since this comparison.")}{" "}
              <button onClick={question.retry}>{t("Compare again")}</button>
            </p>
          )}
          <Notes of={notes} />
          {tables.map((table) => (
            <Difference key={table.name} of={table} onMore={raise} />
          ))}
        </>
      )}
    </Answered>
  );
}

function Listing({ lines }: { lines: Lines }): JSX.Element {
  const { from = "", to = branch.value ?? "", q: query = "" } = route.value.parameters;
  const sides = { from, to, query };
  const options = named([MAIN, ...lines.branches.map(({ name }) => name)]);
  return (
    <>
      <Card title={t("All branches")}>
        <Table
          stacks
          rows={lines.branches}
          rowStyle={({ name }) => (name === to ? "marked" : undefined)}
          columns={[
            { title: t("Name"), cell: ({ name }) => <a href={link("branches", { to: name })}>{name}</a> },
            { title: t("Started from version"), cell: (it) => it.from_version, style: "number" },
            { title: t("Version"), cell: (it) => it.version, style: "number" },
            { title: t("Own events"), cell: (it) => count(it.event_count), style: "number" },
            { title: t("Made"), cell: (it) => <Time of={it.created_at} /> },
          ]}
        />
      </Card>
      <Card title={t("Compare")}>
        <Form onSubmit={({ q }) => change({ q })}>
          <Choice
            label={t("From")}
            value={from}
            options={[["", t("where it started")], ...options]}
            onChange={(from) => change({ from })}
          />
          →
          <Choice
            label={t("To")}
            value={to}
            options={[["", t("Choose a branch…")], ...options]}
            onChange={(to) => change({ to })}
          />
          <span class="grows">
            <Field name="q" label={t("A query, instead of all tables and views")} value={query} />
          </span>
          <button>{t("Apply")}</button>
        </Form>
      </Card>
      {to && <Compared key={JSON.stringify(sides)} sides={sides} lines={lines} />}
    </>
  );
}

export function Branches(): JSX.Element {
  const load = useLoad(readLines, [], every(REFRESH_MS));
  return (
    <>
      <h1>{t("Branches")}</h1>
      <Loaded load={load}>
        {(lines) =>
          lines.branches.length ? (
            <Listing lines={lines} />
          ) : (
            <Empty command="CREATE BRANCH cheaper">{t("There are no branches yet. Make one in SQL.")}</Empty>
          )
        }
      </Loaded>
    </>
  );
}
