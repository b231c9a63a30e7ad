// The text in the SQL editor. It is kept for as long as the browser's tab, so that it survives a
// change of screen and a reload.

import { signal } from "@preact/signals";

const FIRST_QUERY =
  "SELECT entity_type, event_type, count(*) AS events\nFROM events\nGROUP BY 1, 2\nORDER BY 3 DESC";

interface Draft {
  text: string;
  /** The query that the URL held while the text was typed. */
  over?: string;
}

const draft = signal(JSON.parse(sessionStorage.getItem("draft") ?? "null") as Draft | null);

export function keepDraft(text: string, over: string | undefined): void {
  draft.value = { text, over };
  sessionStorage.setItem("draft", JSON.stringify(draft.value));
}

/** A link to another query shows that query, and leaves the draft alone until the user types. */
export function editorText(query: string | undefined): string {
  const kept = draft.value;
  if (kept && (query === undefined || query === kept.over)) return kept.text;
  return query ?? FIRST_QUERY;
}
