// A reader sends all of a screen's queries to one version of one branch, so their answers agree
// however many commits arrive in between.

import { type Cell, type Parameters, records, type Result, type Row, sql } from "./api";

export const PAGE_ROWS = 50;

/** Some rows of a list, with the true length of the list. */
export interface Page {
  result: Result;
  page: number;
  total: number;
}

export interface Listing {
  query: string;
  /** The `ORDER BY` must leave no ties, or a row could be on two pages. */
  order: string;
  parameters?: Cell[];
}

export class Reader {
  constructor(
    readonly signal: AbortSignal,
    readonly branch: string | undefined,
    readonly version: number,
    /** A record time within the version, if the reader looks further back. */
    private readonly recordTime?: string,
  ) {}

  /** These parameters send a request to the reader's moment. */
  get where(): Parameters {
    return { branch: this.branch, known_at: this.recordTime ?? String(this.version) };
  }

  knownAt(recordTime: string): Reader {
    return new Reader(this.signal, this.branch, this.version, recordTime);
  }

  sql(query: string, parameters: Cell[] = []): Promise<Result> {
    return sql(this.signal, query, parameters, this.where);
  }

  async rows(query: string, parameters: Cell[] = []): Promise<Row[]> {
    return records(await this.sql(query, parameters));
  }

  async firstRow(query: string, parameters: Cell[] = []): Promise<Cell[]> {
    return (await this.sql(query, parameters)).rows[0] ?? [];
  }

  /** A page beyond the end of the list gives the last one. */
  async page({ query, order, parameters }: Listing, wanted: number): Promise<Page> {
    const [counted] = await this.firstRow(`SELECT count(*) FROM (${query}) AS listed`, parameters);
    const total = Number(counted);
    const page = Math.max(0, Math.min(wanted, Math.ceil(total / PAGE_ROWS) - 1));
    const paged = `${query} ORDER BY ${order} LIMIT ${PAGE_ROWS} OFFSET ${page * PAGE_ROWS}`;
    return { result: await this.sql(paged, parameters), page, total };
  }
}
