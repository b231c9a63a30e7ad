// The SQL editor, by CodeMirror. Enter always makes a new line, and Tab accepts a completion, so
// typing a query straight through never puts in a word that the user did not choose.

import {
  acceptCompletion,
  autocompletion,
  closeCompletion,
  completionKeymap,
} from "@codemirror/autocomplete";
import { PostgreSQL } from "@codemirror/lang-sql";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Compartment, type Extension, Prec } from "@codemirror/state";
import { EditorView, keymap, type ViewUpdate } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { minimalSetup } from "codemirror";
import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { completionSources, type TableColumns } from "./completion";

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.typeName], color: "var(--accent)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: tags.number, color: "var(--late)" },
  { tag: tags.comment, color: "var(--quiet)" },
]);
const completion = new Compartment();

function completing(tables: TableColumns[]): Extension {
  const override = completionSources(tables);
  return autocompletion({ override, icons: false, defaultKeymap: false, interactionDelay: 0 });
}

interface Props {
  /** It replaces what was typed whenever it differs. */
  text: string;
  tables?: TableColumns[];
  onEdit: (text: string) => void;
  onRun: (text: string) => void;
}

function createView(parent: HTMLElement | undefined, props: () => Props): EditorView {
  const run = (view: EditorView): boolean => {
    closeCompletion(view);
    props().onRun(view.state.doc.toString());
    return true;
  };
  const keys = [
    { key: "Mod-Enter", run },
    { key: "Tab", run: acceptCompletion },
    ...completionKeymap.filter(({ key }) => key !== "Enter"),
  ];
  const tellOfEdit = ({ docChanged, state }: ViewUpdate): void => {
    if (docChanged && state.doc.toString() !== props().text) props().onEdit(state.doc.toString());
  };
  const extensions = [
    minimalSetup,
    PostgreSQL.language,
    syntaxHighlighting(colours),
    completion.of([]),
    Prec.highest(keymap.of(keys)),
    EditorView.lineWrapping,
    EditorView.contentAttributes.of({ "aria-label": "SQL" }),
    EditorView.updateListener.of(tellOfEdit),
  ];
  return new EditorView({ parent, extensions, doc: props().text });
}

export function Editor(props: Props): JSX.Element {
  const place = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;
  useLayoutEffect(() => {
    view.current = createView(place.current ?? undefined, () => latest.current);
    return () => view.current?.destroy();
  }, []);
  useLayoutEffect(() => {
    const typed = view.current?.state.doc.toString() ?? "";
    if (typed === props.text) return;
    view.current?.dispatch({ changes: { from: 0, to: typed.length, insert: props.text } });
  }, [props.text]);
  useLayoutEffect(() => {
    view.current?.dispatch({ effects: completion.reconfigure(completing(props.tables ?? [])) });
  }, [JSON.stringify(props.tables)]);
  return <div class="editor" ref={place} />;
}
