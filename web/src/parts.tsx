// The small pieces that show something, and that several screens are made of.

import type { ComponentChildren, JSX } from "preact";
import type { Cell } from "./api";
import { text, time } from "./format";
import { link, pinnedVersion } from "./route";
import { t } from "./words";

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

export function NoEvents(): JSX.Element {
  if (pinnedVersion.value !== undefined) return <Empty>{t("This version has no events.")}</Empty>;
  return (
    <Empty command="reprise import orders.csv --entity-type orders --entity-id order_id --time updated_at">
      {t("The store has no events yet. Import a file, or send some to /v1/events.")}
    </Empty>
  );
}

export function Notes({ of }: { of: string[] }): JSX.Element {
  return (
    <>
      {of.map((note) => (
        <p class="note">{note}</p>
      ))}
    </>
  );
}

export function Problem({ children, onRetry }: { children: string; onRetry?: () => void }): JSX.Element {
  return (
    <div class="problem" role="alert">
      <p>{children}</p>
      {onRetry && <button onClick={onRetry}>{t("Try again")}</button>}
    </div>
  );
}

export type Tone = "good" | "late" | "bad";

export function Badge({ tone, children }: { tone?: Tone; children: string }): JSX.Element {
  return <span class={`badge ${tone ?? ""}`}>{children}</span>;
}

export function EntityLink({ type, id }: { type: Cell | undefined; id: Cell | undefined }): JSX.Element {
  return <a href={link("entity", { type: text(type), id: text(id) })}>{text(id)}</a>;
}

export function shown(cell: Cell | undefined): ComponentChildren {
  return cell === null ? <span class="quiet">NULL</span> : text(cell);
}

export function Time({ of }: { of: Cell | undefined }): JSX.Element {
  return <time title={text(of)}>{time(of)}</time>;
}

export function Change({ from, to }: { from: Cell | undefined; to: Cell | undefined }): JSX.Element {
  return (
    <>
      <del>{shown(from)}</del> → <strong>{shown(to)}</strong>
    </>
  );
}
