// The SQL editor, by CodeMirror.

import { PostgreSQL, sql } from "@codemirror/lang-sql";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Compartment, Prec } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { autocompletion, closeCompletion } from "@codemirror/autocomplete";
import { tags } from "@lezer/highlight";
import { minimalSetup } from "codemirror";
import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";

/** Each table's columns, by its name with its schema. */
export type Schema = Record<string, string[]>;

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.typeName], color: "var(--accent)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: tags.number, color: "var(--late)" },
  { tag: tags.comment, color: "var(--quiet)" },
]);

function completing(schema: Schema) {
  const language = sql({ dialect: PostgreSQL, schema, defaultSchema: "public", upperCaseKeywords: true });
  const columns = [...new Set(Object.values(schema).flat())].map((label) => ({
    label,
    type: "property",
    boost: 1,
  }));
  return [language, PostgreSQL.language.data.of({ autocomplete: columns })];
}

interface Props {
  /** It replaces what was typed whenever it changes. */
  text: string;
  schema?: Schema;
  onEdit: (text: string) => void;
  onRun: () => void;
}

export function Editor(props: Props): JSX.Element {
  const place = useRef<HTMLDivElement>(null);
  const live = useRef({
    props,
    language: new Compartment(),
    view: undefined as EditorView | undefined,
  }).current;
  live.props = props;
  useEffect(() => {
    const run = (view: EditorView) => (closeCompletion(view), live.props.onRun(), true);
    const view = new EditorView({
      parent: place.current ?? undefined,
      extensions: [
        minimalSetup,
        autocompletion({ icons: false }),
        syntaxHighlighting(colours),
        live.language.of([]),
        Prec.highest(keymap.of([{ key: "Mod-Enter", run }])),
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        EditorView.updateListener.of(
          (update) => update.docChanged && live.props.onEdit(update.state.doc.toString()),
        ),
      ],
    });
    live.view = view;
    return () => view.destroy();
  }, []);
  useEffect(() => {
    const { view } = live;
    if (view && view.state.doc.toString() !== props.text) {
      view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: props.text } });
    }
  }, [props.text]);
  useEffect(
    () => live.view?.dispatch({ effects: live.language.reconfigure(completing(props.schema ?? {})) }),
    [props.schema],
  );
  return <div class="editor" ref={place} />;
}
