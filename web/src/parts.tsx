// What several screens are made of.

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Cell, Result } from "./api";
import { count, isNumber, text, time } from "./format";
import { link } from "./route";
import { t } from "./words";

export const PAGE_ROWS = 50;

interface CardProps {
  title: string;
  tools?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, tools, children }: CardProps): JSX.Element {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        <div class="tools">{tools}</div>
      </header>
      {children}
    </section>
  );
}

export function Figures({ of }: { of: [string, ComponentChildren][] }): JSX.Element {
  return (
    <dl class="figures">
      {of.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Empty({ children, command }: { children: string; command?: string }): JSX.Element {
  return (
    <div class="empty">
      <p>{children}</p>
      {command && <pre>{command}</pre>}
    </div>
  );
}

export function Notes({ of }: { of: string[] }): JSX.Element {
  return (
    <>
      {of.map((note) => (
        <p class="note" key={note}>
          {note}
        </p>
      ))}
    </>
  );
}

export function EntityLink({ type, id }: { type: Cell | undefined; id: Cell | undefined }): JSX.Element {
  return <a href={link("entity", { type: text(type), id: text(id) })}>{text(id)}</a>;
}

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  style?: "number" | "wrap";
}

interface TableProps<Row> {
  rows: Row[];
  columns: Column<Row>[];
  isMarked?: (row: Row) => boolean;
}

export function Table<Row>({ rows, columns, isMarked }: TableProps<Row>): JSX.Element {
  const [wanted, setPage] = useState(0);
  const page = Math.min(wanted, Math.ceil(rows.length / PAGE_ROWS) - 1);
  if (!rows.length) return <Empty>{t("No rows.")}</Empty>;
  return (
    <>
      <div class="scrolls" tabIndex={0}>
        <table>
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
            {rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS).map((row) => (
              <tr class={isMarked?.(row) ? "marked" : undefined}>
                {columns.map(({ cell, style }) => (
                  <td class={style}>{cell(row)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <Pager page={page} total={rows.length} onPage={setPage} />
    </>
  );
}

export function Pager({
  page,
  total,
  onPage,
}: {
  page: number;
  total: number;
  onPage: (page: number) => void;
}): JSX.Element | null {
  const end = Math.min((page + 1) * PAGE_ROWS, total);
  return total <= PAGE_ROWS && page === 0 ? null : (
    <div class="tools pager">
      <span class="quiet">{t("{}–{} of {}", count(page * PAGE_ROWS + 1), count(end), count(total))}</span>
      <button disabled={page === 0} onClick={() => onPage(page - 1)}>
        {t("Previous")}
      </button>
      <button disabled={end === total} onClick={() => onPage(page + 1)}>
        {t("Next")}
      </button>
    </div>
  );
}

export function shown(cell: Cell | undefined): ComponentChildren {
  return cell === null ? <span class="quiet">NULL</span> : text(cell);
}

export function Time({ of }: { of: Cell | undefined }): JSX.Element {
  return <time title={text(of)}>{time(of)}</time>;
}

/** With `entityType`, entity ids lead to their entities. */
export function ResultTable({ result, entityType }: { result: Result; entityType?: string }): JSX.Element {
  const types = result.columns.findIndex(({ name }) => name === "entity_type");
  const columns = result.columns.map(({ name, type }, at): Column<Cell[]> => ({
    title: name,
    style: result.rows.some((row) => isNumber(row[at])) ? "number" : undefined,
    cell(row) {
      const [cell, owner] = [row[at], entityType ?? row[types]];
      if (name === "entity_id" && owner && cell) return <EntityLink type={owner} id={cell} />;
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

export function Form({
  onSubmit,
  children,
}: {
  onSubmit: (values: Record<string, string>) => void;
  children: ComponentChildren;
}): JSX.Element {
  return (
    <form
      class="tools"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(Object.fromEntries(new FormData(event.currentTarget)) as Record<string, string>);
      }}
    >
      {children}
    </form>
  );
}

export function Choice({
  label,
  value,
  options,
  onChange,
}: {
  label: string;
  value: string;
  options: [string, string][];
  onChange: (value: string) => void;
}): JSX.Element {
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {options.map(([value, name]) => (
        <option key={value} value={value}>
          {name}
        </option>
      ))}
    </select>
  );
}
