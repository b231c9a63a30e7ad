// One run's figures, and the buttons that steer it.

import type { JSX } from "preact";
import { post, search } from "../../api";
import { Confirm } from "../../controls";
import { count, duration } from "../../format";
import { useAction } from "../../load";
import { Card, Figures, Notes, Problem, Time } from "../../parts";
import { t } from "../../words";
import type { Run } from "./run";

function Buttons({
  run,
  send,
}: {
  run: Run;
  send: (path: string, body: object) => void;
}): JSX.Element | null {
  const steer = (command: string): void => send(`runs/${encodeURIComponent(run.name)}/commands`, { command });
  if (run.state === "finished") return null;
  if (run.state === "interrupted") {
    return (
      <button class="primary" onClick={() => send(`runs${search({ resume: run.name })}`, {})}>
        {t("Resume")}
      </button>
    );
  }
  const isPaused = run.state === "paused";
  return (
    <>
      <button class="primary" onClick={() => steer(isPaused ? "resume" : "pause")}>
        {isPaused ? t("Resume") : t("Pause")}
      </button>
      <button onClick={() => steer("step")}>{t("Step")}</button>
      <Confirm
        label={t("Stop")}
        question={t("Stop the run {}? What it has sent stays sent, and you can resume it later.", run.name)}
        consent={t("Stop the run")}
        onConfirm={() => steer("stop")}
      />
    </>
  );
}

export function Steering({ run }: { run: Run }): JSX.Element {
  const action = useAction();
  const send = (path: string, body: object): void => action.run(() => post(path, body));
  const problemCount = run.failed + run.unmatched_calls;
  return (
    <Card title={run.name} tools={<Buttons run={run} send={send} />}>
      {action.failure && <Problem>{action.failure}</Problem>}
      <Figures
        of={[
          [t("Delivered"), count(run.delivered)],
          [t("Failed"), count(run.failed)],
          [t("Skipped"), count(run.skipped)],
          [t("Time left"), duration(run.state === "running" ? run.seconds_left : null)],
        ]}
      />
      {run.clock && (
        <p class="quiet">
          {t("Replayed clock")}: <Time of={run.clock} />
        </p>
      )}
      {run.state === "interrupted" && (
        <p class="quiet">
          {t(
            "A run keeps no headers. If it needs headers or secrets, resume it with reprise replay --resume.",
          )}
        </p>
      )}
      <Notes of={[run.error ?? [], run.problems].flat()} />
      {run.problems.length < problemCount && (
        <p class="quiet">{t("Only {} of {} are listed.", count(run.problems.length), count(problemCount))}</p>
      )}
    </Card>
  );
}
