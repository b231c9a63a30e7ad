// The little that the page must know of SQL's syntax, to keep other people's text from doing harm.

const OPENING_COMMENTS = /^(\s*--[^\r\n]*\r?\n)*/;
const ONE_QUERY = /^\s*(select|with|show|describe|values|\()[^;]*[;\s]*$/i;

export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

/** Tells whether a text is surely one query. Only such a text runs without the user's say. */
export function onlyReads(text: string): boolean {
  return ONE_QUERY.test(text.replace(OPENING_COMMENTS, ""));
}
