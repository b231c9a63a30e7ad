// What the editor offers to complete: tables after FROM and JOIN, and elsewhere columns and keywords.

import type {
  Completion,
  CompletionContext,
  CompletionResult,
  CompletionSource,
} from "@codemirror/autocomplete";
import { keywordCompletionSource, PostgreSQL, schemaCompletionSource } from "@codemirror/lang-sql";
import { sql } from "../../api";
import { text } from "../../format";
import { branch } from "../../route";
import { quoted } from "../../statements";

const BEFORE_TABLE = /\b(from|join)\s+([\w.]*)$/i;
/** In these, FROM comes before a value. */
const BEFORE_VALUE = /(\bis\s+(not\s+)?distinct|\b(extract|substring|trim)\s*\([^()]*)\s+from\s+[\w.]*$/i;
const LOOK_BACK = 200;
/** These are the keywords that an entity type is likely to be named like. */
const RESERVED = /^(order|user|group|table|case|check|limit|values|window)$/i;

export interface TableColumns {
  schema: string;
  name: string;
  columns: string[];
}

export async function readTables(signal: AbortSignal): Promise<TableColumns[]> {
  const query = `SELECT table_schema, table_name, array_agg(column_name) FROM information_schema.columns
    WHERE table_schema NOT IN ('pg_catalog', 'information_schema') GROUP BY 1, 2`;
  const { rows } = await sql(signal, query, [], { branch: branch.peek() });
  return rows.map(([schema, name, columns]) => ({
    schema: text(schema),
    name: text(name),
    columns: columns as string[],
  }));
}

function spelled(name: string): string {
  return /^[a-z_]\w*$/i.test(name) && !RESERVED.test(name) ? name : quoted(name);
}

function tableOption({ schema, name }: TableColumns): Completion {
  const prefix = schema === "public" ? "" : `${schema}.`;
  const boost = { public: 2, history: 1 }[schema] ?? 0;
  return { label: prefix + name, apply: prefix + spelled(name), boost };
}

/** Gives the start of a table's name, if the cursor is where one belongs. */
function tableBegun({ state, pos }: CompletionContext): string | undefined {
  const before = state.sliceDoc(Math.max(0, pos - LOOK_BACK), pos);
  return BEFORE_VALUE.test(before) ? undefined : BEFORE_TABLE.exec(before)?.[2];
}

export function completionSources(tables: TableColumns[]): CompletionSource[] {
  const ofTables = (context: CompletionContext): CompletionResult | null => {
    const begun = tableBegun(context);
    if (begun === undefined) return null;
    return { from: context.pos - begun.length, options: tables.map(tableOption), validFor: /^[\w.]*$/ };
  };
  const names = [...new Set(tables.flatMap(({ columns }) => columns))];
  const ofColumns = (context: CompletionContext): CompletionResult | null => {
    const word = context.matchBefore(/\w+/);
    if (!word && !context.explicit) return null;
    const options = names.map((label) => ({ label, apply: spelled(label), boost: 1 }));
    return { from: word?.from ?? context.pos, options, validFor: /^\w*$/ };
  };
  const schema = Object.fromEntries(tables.map((table) => [`${table.schema}.${table.name}`, table.columns]));
  const others = [
    ofColumns,
    schemaCompletionSource({ dialect: PostgreSQL, schema, defaultSchema: "public" }),
    keywordCompletionSource(PostgreSQL, true),
  ];
  const elsewhere =
    (source: CompletionSource): CompletionSource =>
    (context) =>
      tableBegun(context) === undefined ? source(context) : null;
  return [ofTables, ...others.map(elsewhere)];
}
