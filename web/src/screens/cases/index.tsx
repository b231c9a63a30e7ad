// A case, told as the sequence of its calls, with the failing one marked. A case is a file and not a
// part of the store, so the user opens it from their own disk.

import { signal } from "@preact/signals";
import type { JSX } from "preact";
import { count } from "../../format";
import { type Load, useAction, useLoad } from "../../load";
import { Badge, Card, Empty, Problem } from "../../parts";
import { usePages } from "../../table";
import { t } from "../../words";
import { meeting, missesExpectation } from "./failing";
import { type Case, readCase, type Step } from "./file";

/** The case stays open while the user looks at other screens. */
const opened = signal<Case | undefined>(undefined);

function Body({ title, text }: { title: string; text: string | undefined }): JSX.Element | null {
  if (!text) return null;
  return (
    <div class="body">
      <span class="quiet">{title}</span>
      <pre>{text}</pre>
    </div>
  );
}

function Call({ step, meetsCondition }: { step: Step; meetsCondition: boolean }): JSX.Element {
  const { method, path, dependency, answer, expected } = step;
  const isFailing = meetsCondition || missesExpectation(step);
  const entity = [step.entityType, step.entityId].filter(Boolean).join("/");
  const styles = [dependency !== undefined && "outgoing", isFailing && "failing"];
  return (
    <li class={styles.filter(Boolean).join(" ")}>
      <details open={isFailing}>
        <summary>
          <span class="quiet">{dependency === undefined ? `${step.sequence + 1}.` : `↳ ${dependency}`}</span>{" "}
          <code>{method ? `${method} ${path}` : (step.eventType ?? step.eventId)}</code>{" "}
          {answer.status !== undefined && (
            <Badge tone={answer.status < 400 ? "good" : "late"}>{`${answer.status}`}</Badge>
          )}{" "}
          {missesExpectation(step) && <Badge tone="bad">{t("expected {}", `${expected.status}`)}</Badge>}{" "}
          {isFailing && <Badge tone="bad">{t("fails here")}</Badge>}{" "}
          <span class="quiet">{dependency === undefined && entity}</span>
        </summary>
        <Body title={t("Event")} text={step.eventId} />
        <Body title={method ? t("Request") : t("Payload")} text={step.request} />
        <Body title={t("Recorded answer")} text={answer.body} />
        <Body
          title={t("Expected answer")}
          text={[expected.status, expected.body].filter(Boolean).join(" ")}
        />
      </details>
    </li>
  );
}

function Verdict({ of, load }: { of: Case; load: Load<number[]> }): JSX.Element | null {
  if (load.error) {
    const message = t("The condition cannot be tried on the recorded answers. {}", load.error.message);
    return <Problem onRetry={load.retry}>{message}</Problem>;
  }
  if (!load.value) return null;
  const met = new Set(load.value);
  const failing = of.steps.filter((step) => met.has(step.index) || missesExpectation(step));
  const numbers = [...new Set(failing.map(({ sequence }) => sequence + 1))];
  if (!numbers.length) {
    return (
      <p class="note">{t("No recorded answer fails. Try the case on a build with reprise case run.")}</p>
    );
  }
  return <p>{t("By the recorded answers, it fails at step {}.", numbers.join(", "))}</p>;
}

function Story({ of }: { of: Case }): JSX.Element {
  const { failsWhen, steps } = of;
  const load = useLoad(
    async (signal): Promise<number[]> => (failsWhen ? meeting(signal, failsWhen, steps) : []),
    [],
  );
  const { items, pager } = usePages(steps);
  const sent = steps.filter(({ dependency }) => dependency === undefined).length;
  const counts = t("Steps: {}, calls to dependencies: {}", count(sent), count(steps.length - sent));
  return (
    <Card title={of.name} tools={<span class="quiet">{counts}</span>}>
      {failsWhen && (
        <p>
          {t("It fails when")} <code>{failsWhen}</code>
        </p>
      )}
      {of.needsCheck && (
        <p class="note">{t("A command decides whether this case fails, and the page cannot run it.")}</p>
      )}
      <Verdict of={of} load={load} />
      <ol class="sequence" aria-busy={load.isLoading}>
        {items.map((step) => (
          <Call key={step.index} step={step} meetsCondition={load.value?.includes(step.index) ?? false} />
        ))}
      </ol>
      {pager}
    </Card>
  );
}

async function openFile(input: HTMLInputElement): Promise<void> {
  const file = input.files?.[0];
  if (!file) return;
  // The story starts anew, and a file that cannot be read does not leave the last one standing.
  opened.value = undefined;
  const text = await file.text();
  // Choosing the same file again, after an edit, then counts as a change.
  input.value = "";
  opened.value = readCase(file.name, text);
}

export function Cases(): JSX.Element {
  const action = useAction();
  const example = "reprise minimize --to http://127.0.0.1:8080 --fails-when 'status = 500' --out bug.case";
  return (
    <>
      <div class="heading">
        <h1>{t("Cases")}</h1>
        <label class="file">
          {t("Open a case file")}
          <input type="file" onChange={({ currentTarget }) => action.run(() => openFile(currentTarget))} />
        </label>
      </div>
      {action.failure && <Problem>{action.failure}</Problem>}
      {opened.value ? (
        <Story of={opened.value} />
      ) : (
        <Empty command={example}>
          {t("A case is a test in one file. Open one to see its calls in order.")}
        </Empty>
      )}
    </>
  );
}
