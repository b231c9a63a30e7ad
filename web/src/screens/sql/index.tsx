// The SQL screen: an editor, and below it a result or the explanation of a change. The URL holds the
// query that was run, but a link runs it only if it cannot change the store.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Form } from "../../controls";
import { head } from "../../head";
import { useLoad } from "../../load";
import { Empty } from "../../parts";
import { change, route } from "../../route";
import { onlyReads } from "../../statements";
import { t } from "../../words";
import { QueryAnswer, ScriptAnswer } from "./answer";
import { readTables } from "./completion";
import { editorText, keepDraft } from "./draft";
import { Editor } from "./editor";
import { Explained } from "./explanation";

interface Between {
  from?: string;
  to?: string;
  by?: string;
}

function ExplainForm({
  from,
  to,
  by,
  onSubmit,
}: Between & { onSubmit: (between: Between) => void }): JSX.Element {
  return (
    <Form key={JSON.stringify([from, to, by])} onSubmit={onSubmit}>
      <label>
        {t("From")} <input name="from" defaultValue={from} placeholder={t("version, tag or time")} required />
      </label>
      <label>
        {t("To")} <input name="to" defaultValue={to} placeholder={t("now")} />
      </label>
      <label>
        {t("Sum by")} <input name="by" defaultValue={by} list="groupings" placeholder={t("optional")} />
      </label>
      <datalist id="groupings">
        <option value="import" />
        <option value="source" />
        <option value="kind" />
      </datalist>
      <button>{t("Explain the change")}</button>
    </Form>
  );
}

export function Sql(): JSX.Element {
  const { q: query, from, to, by } = route.value.parameters;
  const [runs, setRuns] = useState(0);
  // The user's consent is to one text, and ends when the URL shows anything else.
  const [confirmed, setConfirmed] = useState<string>();
  useEffect(() => setConfirmed((text) => (text === query && !from ? text : undefined)), [query, from]);
  const tables = useLoad(readTables, [head.value?.entity_types, head.value?.views], () => false);
  const typed = editorText(query);
  const run = (text: string, between: Between = {}): void => {
    keepDraft(text, text);
    change({ q: text, from: between.from, to: between.to, by: between.by });
    setConfirmed(between.from ? undefined : text);
    setRuns(runs + 1);
  };
  const outcome = (): JSX.Element => {
    const key = JSON.stringify([runs, query, from, to, by]);
    if (!query) return <Empty>{t("Press Run, or Ctrl+Enter. Tab accepts a completion.")}</Empty>;
    if (from) return <Explained key={key} sql={query} from={from} to={to} by={by} />;
    if (onlyReads(query)) return <QueryAnswer key={key} query={query} />;
    if (query === confirmed) return <ScriptAnswer key={runs} script={query} onDone={tables.retry} />;
    return <Empty>{t("This may change the store, so it waits until you press Run.")}</Empty>;
  };
  return (
    <>
      <h1>SQL</h1>
      <section class="card">
        <Editor text={typed} tables={tables.value} onEdit={(text) => keepDraft(text, query)} onRun={run} />
        <div class="tools spread">
          <button class="primary" onClick={() => run(typed)}>
            {t("Run")}
          </button>
          <ExplainForm from={from} to={to} by={by} onSubmit={(between) => run(typed, between)} />
        </div>
      </section>
      {outcome()}
    </>
  );
}
