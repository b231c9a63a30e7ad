// Tables and their pages. A list that is longer than one page always says how long it is.

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Cell, Result } from "./api";
import { count, isNumber } from "./format";
import { Empty, EntityLink, Notes, shown, Time } from "./parts";
import { type Page, PAGE_ROWS } from "./reader";
import { turnPage } from "./route";
import { t } from "./words";

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** In a column with `marks`, a badge moves to a line of its own if room is short. */
  style?: "number" | "wrap" | "wide" | "marks";
}

interface PagerProps {
  page: number;
  total: number;
  size?: number;
  onPage: (page: number) => void;
}

export function Pager({ page, total, size = PAGE_ROWS, onPage }: PagerProps): JSX.Element | null {
  if (total <= size) return null;
  const end = Math.min((page + 1) * size, total);
  return (
    <div class="tools pager">
      <span class="quiet">{t("{}–{} of {}", count(page * size + 1), count(end), count(total))}</span>
      <button disabled={page === 0} onClick={() => onPage(page - 1)}>
        {t("Previous")}
      </button>
      <button disabled={end === total} onClick={() => onPage(page + 1)}>
        {t("Next")}
      </button>
    </div>
  );
}

/** Turns the pages of a list that stays on the server. The URL holds the page as `parameter`. */
export function ServerPager({ of, parameter }: { of: Page; parameter: string }): JSX.Element {
  return <Pager page={of.page} total={of.total} onPage={(page) => turnPage(parameter, page)} />;
}

/** Gives one page of a list that the browser holds, and the buttons for the others. */
export function usePages<Item>(all: Item[], size = PAGE_ROWS): { items: Item[]; pager: JSX.Element } {
  const [wanted, setPage] = useState(0);
  const page = Math.max(0, Math.min(wanted, Math.ceil(all.length / size) - 1));
  return {
    items: all.slice(page * size, (page + 1) * size),
    pager: <Pager page={page} total={all.length} size={size} onPage={setPage} />,
  };
}

interface TableProps<Row> {
  rows: Row[];
  columns: Column<Row>[];
  rowStyle?: (row: Row) => "marked" | "struck" | undefined;
  /** A row whose buttons act on it needs a key, so that they stay with it when the rows move. */
  rowKey?: (row: Row) => string;
  /** On a phone, each row becomes a block with one line for each column. */
  stacks?: boolean;
  pageSize?: number;
}

export function Table<Row>(props: TableProps<Row>): JSX.Element {
  const { rows, columns, rowStyle, rowKey, stacks, pageSize } = props;
  const { items, pager } = usePages(rows, pageSize);
  if (!rows.length) return <Empty>{t("No rows.")}</Empty>;
  return (
    <>
      <div class="scrolls" tabIndex={0}>
        <table class={stacks ? "stacks" : undefined}>
          <thead>
            <tr>
              {columns.map(({ title, style }) => (
                <th scope="col" class={style}>
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {items.map((row) => (
              <tr key={rowKey?.(row)} class={rowStyle?.(row)}>
                {columns.map(({ title, cell, style }) => (
                  <td class={style} data-title={title}>
                    <div>{cell(row)}</div>
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {pager}
    </>
  );
}

/** An entity's id leads to the entity, if the result has its type too. */
export function ResultTable({ result }: { result: Result }): JSX.Element {
  const typeColumn = result.columns.findIndex(({ name }) => name === "entity_type");
  const columns = result.columns.map(({ name, type }, at): Column<Cell[]> => ({
    title: name,
    style: result.rows.some((row) => isNumber(row[at])) ? "number" : undefined,
    cell(row) {
      const cell = row[at];
      const entityType = row[typeColumn];
      if (name === "entity_id" && entityType && cell) return <EntityLink type={entityType} id={cell} />;
      return type === "time" && cell ? <Time of={cell} /> : shown(cell);
    },
  }));
  return (
    <>
      <Notes of={result.notices} />
      <Table rows={result.rows} columns={columns} />
    </>
  );
}
