// An entity's fields at one point, each with the event that set it.

import type { JSX } from "preact";
import { get, type Row, search } from "../../api";
import { text, time } from "../../format";
import { Badge, Card, Empty, shown } from "../../parts";
import type { Reader } from "../../reader";
import { Table } from "../../table";
import { t } from "../../words";
import { type Life, placeOf, type Subject } from "./life";

/** A clock that is not set stands at the present. */
export interface Point {
  at?: string;
  knownAt?: string;
}

/** A business time is shown in microseconds, and a bound must take in its nanoseconds. */
function throughItsNanoseconds(at: string | undefined): string | undefined {
  return at?.replace(
    /(T[\d:]{8})\.?(\d{0,6})(?=[Z+-])/,
    (_, clock: string, digits: string) => `${clock}.${digits.padEnd(6, "0")}999`,
  );
}

export function readState(reader: Reader, { type, id }: Subject, at: string | undefined): Promise<Row[]> {
  const parameters = { ...reader.where, entity_type: type, entity_id: id, at: throughItsNanoseconds(at) };
  return get(`blame${search(parameters)}`, reader.signal);
}

/** A field is new if the step that the moved slider stands at has set it. */
function isNewAt({ at, knownAt }: Point, life: Life): (field: Row) => boolean {
  if (knownAt && !at) {
    const recorded = life.recorded[placeOf(life.recorded, knownAt)];
    return (field) => field.record_time === recorded;
  }
  const happened = life.happened[placeOf(life.happened, at)];
  return (field) => field.business_time === happened;
}

export function State({ fields, point, life }: { fields: Row[]; point: Point; life: Life }): JSX.Element {
  const isNew = isNewAt(point, life);
  const when = t(
    "At {}, as known at {}",
    time(point.at ?? life.happened.at(-1)),
    time(point.knownAt ?? life.recorded.at(-1)),
  );
  return (
    <Card title={t("State")} tools={<span class="quiet">{when}</span>}>
      {fields.length === 0 ? (
        <Empty>{t("The entity has no fields at this point. It may not exist yet, or be deleted.")}</Empty>
      ) : (
        <Table
          rows={fields}
          rowStyle={(row) => (isNew(row) ? "marked" : undefined)}
          columns={[
            {
              title: t("Field"),
              style: "wrap",
              cell: (row) => (
                <>
                  {text(row.field)} {isNew(row) && <Badge>{t("changed")}</Badge>}
                </>
              ),
            },
            { title: t("Value"), cell: (row) => <strong>{shown(row.value)}</strong>, style: "wrap" },
            { title: t("Before"), cell: (row) => <del>{text(row.replaced)}</del>, style: "wrap" },
            {
              title: t("Set by"),
              cell: (row) =>
                [row.event_id, row.actor, row.source_system].filter(Boolean).map(text).join(" · "),
              style: "wrap",
            },
          ]}
        />
      )}
    </Card>
  );
}
