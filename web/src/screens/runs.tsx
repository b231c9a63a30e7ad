// Replays: how far they are, and steering them.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { get, post } from "../api";
import { count, duration } from "../format";
import { Loaded, useLoad } from "../load";
import { Card, Empty, Figures, Notes, Table, Time } from "../parts";
import { link, route } from "../route";
import { t } from "../words";
import { Comparison } from "./diff";

const REFRESH_MS = 700;

interface Run {
  name: string;
  state: "running" | "paused" | "finished" | "interrupted";
  target: string;
  selected: number;
  delivered: number;
  failed: number;
  skipped: number;
  clock: string | null;
  seconds_left: number | null;
  error: string | null;
  problems: string[];
}

function StateOf({ run }: { run: Run }): JSX.Element {
  const names = {
    running: t("running"),
    paused: t("paused"),
    finished: t("finished"),
    interrupted: t("interrupted"),
  };
  const styles = { running: "", paused: "late", finished: "good", interrupted: "bad" };
  return <span class={`badge ${styles[run.state]}`}>{names[run.state]}</span>;
}

function Progress({ run }: { run: Run }): JSX.Element {
  const done = run.delivered + run.failed + run.skipped;
  return (
    <>
      <progress aria-label={t("Progress")} max={Math.max(run.selected, 1)} value={done} /> {count(done)} /{" "}
      {count(run.selected)}
    </>
  );
}

function Steering({ run }: { run: Run }): JSX.Element {
  const [failure, setFailure] = useState<string>();
  const steer = (command: string) => () =>
    post(`runs/${encodeURIComponent(run.name)}/commands`, { command }).then(
      () => setFailure(undefined),
      (error: Error) => setFailure(error.message),
    );
  const isPaused = run.state === "paused";
  const tools = (isPaused || run.state === "running") && (
    <>
      <button class="primary" onClick={steer(isPaused ? "resume" : "pause")}>
        {isPaused ? t("Resume") : t("Pause")}
      </button>
      <button onClick={steer("step")}>{t("Step")}</button>
      <button onClick={steer("stop")}>{t("Stop")}</button>
    </>
  );
  return (
    <Card title={run.name} tools={tools}>
      {failure && (
        <p class="problem" role="alert">
          {failure}
        </p>
      )}
      <Figures
        of={[
          [t("Delivered"), count(run.delivered)],
          [t("Failed"), count(run.failed)],
          [t("Skipped"), count(run.skipped)],
          [
            t("Time left"),
            run.state === "running" && run.seconds_left !== null ? duration(run.seconds_left) : "–",
          ],
        ]}
      />
      {run.clock && (
        <p class="quiet">
          {t("Replayed clock")}: <Time of={run.clock} />
        </p>
      )}
      <Notes of={[run.error ?? [], run.problems].flat()} />
    </Card>
  );
}

function Listing({ runs }: { runs: Run[] }): JSX.Element {
  const name = route.value.parameters.name ?? runs[0]?.name;
  const run = runs.find((run) => run.name === name);
  return (
    <>
      <Card title={t("All runs")}>
        <Table
          rows={runs}
          isMarked={(run) => run.name === name}
          columns={[
            { title: t("Name"), cell: ({ name }) => <a href={link("runs", { name })}>{name}</a> },
            { title: t("Status"), cell: (run) => <StateOf run={run} /> },
            { title: t("Progress"), cell: (run) => <Progress run={run} /> },
            { title: t("Target"), cell: (run) => run.target },
          ]}
        />
      </Card>
      {run ? (
        <div key={run.name}>
          <Steering run={run} />
          <Comparison
            name={run.name}
            state={run.state}
            others={runs.map((run) => run.name).filter((other) => other !== name)}
          />
        </div>
      ) : (
        <Empty>{t("There is no such run.")}</Empty>
      )}
    </>
  );
}

export function Runs(): JSX.Element {
  const load = useLoad(async (signal) => (await get<Run[]>("runs", signal)).reverse(), [], REFRESH_MS);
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
