// The result of the user's own SQL, as a table, a chart and a file.
//
// Unless a version is pinned, the SQL is sent as it is, because some tables tell only of the present.
// The head before and after it then says which version it has read.

import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { Disconnected, type Result, sql } from "../../api";
import { chartOf } from "../../charts/result";
import { countFormulas, download } from "../../csv";
import { count, duration } from "../../format";
import { readHead } from "../../head";
import { Card, Notes, Problem } from "../../parts";
import { Answered, useQuestion } from "../../question";
import { adjust, branch, pinnedVersion, route } from "../../route";
import { openReader, type Snapshot, VersionBar } from "../../snapshot";
import { ResultTable } from "../../table";
import { language, t } from "../../words";

interface Timed {
  result: Result;
  seconds: number;
}

async function timed(work: () => Promise<Result>): Promise<Timed> {
  const start = performance.now();
  const result = await work();
  return { result, seconds: (performance.now() - start) / 1000 };
}

async function hasExternalTables(signal: AbortSignal): Promise<boolean> {
  const present = { branch: branch.peek() };
  // A limited token is not shown this table, and cannot read external tables either.
  const tables = await sql(signal, "SHOW TABLES", [], present);
  if (!tables.rows.some(([name]) => name === "system.external_tables")) return false;
  return (await sql(signal, "SELECT name FROM system.external_tables", [], present)).rows.length > 0;
}

async function readAnswer(signal: AbortSignal, query: string): Promise<Timed & Snapshot> {
  const reader = await openReader(signal);
  const { version } = reader;
  if (pinnedVersion.peek() === undefined) {
    const answer = await timed(() => sql(signal, query, [], { branch: reader.branch }));
    const after = await readHead(signal);
    return { ...answer, version, throughVersion: after.version > version ? after.version : undefined };
  }
  const answer = await timed(() => reader.sql(query));
  if (await hasExternalTables(signal)) {
    answer.result.notices.push(
      t("An external table counts its own versions, and is read at its own version {}.", version),
    );
  }
  return { ...answer, version };
}

function Shown({ result, seconds }: Timed): JSX.Element {
  const chart = useMemo(() => chartOf(result, t("Chart")), [result, language.value]);
  const formulas = useMemo(() => countFormulas(result), [result]);
  const hasChart = Boolean(route.value.parameters.chart);
  return (
    <>
      <div class="tools actions">
        <span class="quiet">{t("Rows: {}, in {}", count(result.rows.length), duration(seconds))}</span>
        <button
          disabled={!chart}
          aria-pressed={hasChart}
          onClick={() => adjust({ chart: hasChart ? undefined : "1" })}
        >
          {t("Chart")}
        </button>
        <button onClick={() => download(result)}>{t("Download CSV")}</button>
      </div>
      {formulas > 0 && (
        <p class="note">
          {t(
            "Cells that start like a formula: {}. The download puts an apostrophe before each, so that a spreadsheet does not run it.",
            count(formulas),
          )}
        </p>
      )}
      {hasChart && chart}
      <ResultTable result={result} />
    </>
  );
}

export function QueryAnswer({ query }: { query: string }): JSX.Element {
  const question = useQuestion((signal) => readAnswer(signal, query), [pinnedVersion.value]);
  return (
    <Card title={t("Result")} tools={<VersionBar of={question.value} onRefresh={question.retry} />}>
      <Answered question={question}>{(answer) => <Shown {...answer} />}</Answered>
    </Card>
  );
}

/** Runs SQL that may write. It is sent once, to the present, and only the Run button sends it again. */
export function ScriptAnswer({ script, onDone }: { script: string; onDone: () => void }): JSX.Element {
  const run = (signal: AbortSignal): Promise<Timed> =>
    timed(() => sql(signal, script, [], { branch: branch.peek() })).finally(onDone);
  const question = useQuestion(async (signal) => {
    try {
      return await run(signal);
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
      const unknown = t("A statement that writes may have taken effect. Look before you run it again.");
      throw new Error(`${error.message} ${unknown}`, { cause: error });
    }
  }, []);
  const notes = [
    ...(question.isLoading ? [t("A statement that writes runs to its end, even if you stop waiting.")] : []),
    ...(pinnedVersion.value === undefined ? [] : [t("Only a single query is read at the pinned version.")]),
  ];
  return (
    <Card title={t("Result")}>
      <Notes of={notes} />
      {question.error ? (
        <Problem>{question.error.message}</Problem>
      ) : (
        <Answered question={question}>{(answer) => <Shown {...answer} />}</Answered>
      )}
    </Card>
  );
}
