// Replays, and how far they are. Runs are not in the log, so this screen has no version and no
// branch, and it asks for them again and again.

import type { JSX } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { get } from "../../api";
import { count } from "../../format";
import { every, Loaded, useLoad } from "../../load";
import { Badge, Card, Empty } from "../../parts";
import { adjust, branch, link, route } from "../../route";
import { Table } from "../../table";
import { t } from "../../words";
import { Comparison } from "./diff";
import { done, type Run } from "./run";
import { Steering } from "./steering";

const REFRESH_MS = 700;

function StateOf({ run }: { run: Run }): JSX.Element {
  if (run.state === "running") return <Badge>{t("running")}</Badge>;
  if (run.state === "paused") return <Badge tone="late">{t("paused")}</Badge>;
  if (run.state === "interrupted") return <Badge tone="bad">{t("interrupted")}</Badge>;
  if (run.failed > 0 || run.error) return <Badge tone="bad">{t("failed")}</Badge>;
  if (run.unmatched_calls > 0) return <Badge tone="bad">{t("unmatched calls")}</Badge>;
  return <Badge tone="good">{t("finished")}</Badge>;
}

function Progress({ run }: { run: Run }): JSX.Element {
  return (
    <>
      <progress aria-label={t("Progress")} max={Math.max(run.selected, 1)} value={done(run)} />{" "}
      {count(done(run))} / {count(run.selected)}
    </>
  );
}

function Listing({ runs }: { runs: Run[] }): JSX.Element {
  const chosen = route.value.parameters.name;
  const name = chosen ?? runs[0]?.name;
  // The URL takes the first choice, or else the buttons would pass to each run that starts.
  useLayoutEffect(() => {
    if (chosen === undefined && route.peek().screen === "runs") adjust({ name });
  }, [chosen]);
  const run = runs.find((run) => run.name === name);
  return (
    <>
      <Card title={t("All runs")}>
        <Table
          stacks
          rows={runs}
          rowKey={(run) => run.name}
          rowStyle={(run) => (run.name === name ? "marked" : undefined)}
          columns={[
            { title: t("Name"), cell: ({ name }) => <a href={link("runs", { name })}>{name}</a> },
            { title: t("Status"), cell: (run) => <StateOf run={run} /> },
            { title: t("Progress"), cell: (run) => <Progress run={run} /> },
            { title: t("Target"), cell: (run) => run.target },
          ]}
        />
        {branch.value && <p class="quiet">{t("These are the runs of all branches.")}</p>}
      </Card>
      {run ? (
        <div key={run.name}>
          <Steering run={run} />
          <Comparison name={run.name} runs={runs} />
        </div>
      ) : (
        <Empty>{t("There is no such run.")}</Empty>
      )}
    </>
  );
}

async function readRuns(signal: AbortSignal): Promise<Run[]> {
  return (await get<Run[]>("runs", signal)).reverse();
}

export function Runs(): JSX.Element {
  const load = useLoad(readRuns, [], every(REFRESH_MS));
  const example = "reprise replay --to http://127.0.0.1:8080/events --name before";
  return (
    <>
      <h1>{t("Runs")}</h1>
      <Loaded load={load}>
        {(runs) =>
          runs.length ? (
            <Listing runs={runs} />
          ) : (
            <Empty command={example}>{t("Nothing has been replayed yet.")}</Empty>
          )
        }
      </Loaded>
    </>
  );
}
