//! `reprise explain` prints the rows of a query that changed between two moments, each with the
//! events that changed it. With `--by` it prints a bridge between the two totals instead.

use std::collections::HashSet;

use clap::Args;
use reprise_engine::Value;
use reprise_engine::inspect::{Bridge, Cause, ChangedRow, Explanation, Question};

use crate::common::Common;
use crate::failure::Result;
use crate::output::{self, Format, LISTED_IN_A_TABLE, amount, names, shown, signed};
use crate::terminal::{self, Progress, printable};

/// Show how a query's result changed between two moments, and the events that changed it
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise explain 'SELECT sum(amount) FROM history.orders' --between 10 12
  reprise explain 'SELECT * FROM revenue' --between month_end
  reprise explain 'SELECT * FROM revenue' --between month_end --by import
  reprise explain 'SELECT status, count(*) FROM orders GROUP BY 1' --between '2024-03-15 23:00' --format json")]
pub struct Explain {
    /// One query, on any tables and views
    #[arg(value_name = "SQL")]
    sql: String,
    /// Two versions, tags or record times. Without B it is the present
    #[arg(long, value_names = ["A", "B"], num_args = 1..=2, required = true, action = clap::ArgAction::Set)]
    between: Vec<String>,
    /// The most rows, and the most events of each, to list [default: 20 in a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Sum the events' shares by import, source, kind, or a column, as a bridge between the totals
    #[arg(long, value_name = "WHAT")]
    by: Option<String>,
}

impl Explain {
    pub fn run(self, common: &Common) -> Result {
        let format = common.format();
        let question = Question {
            sql: self.sql,
            from: self.between[0].clone(),
            to: self.between.get(1).cloned(),
            limit: self.limit.or((format == Format::Table).then_some(LISTED_IN_A_TABLE)),
            by: self.by,
            timezone: common.timezone.clone(),
        };
        let progress = Progress::spinner("explaining");
        let (explanation, ()): (Explanation, _) =
            common.open()?.call_showing(question, progress).finish_json()?;
        match (format, &explanation.bridge) {
            (Format::Json | Format::Jsonl, _) => return output::line(explanation.to_json()),
            (_, Some(bridge)) => print_bridge(format, &explanation, bridge)?,
            (Format::Table, None) => print(&explanation)?,
            (Format::Csv, None) => {
                terminal::say_each("cause", &explanation.other_causes);
                print_csv(&explanation)?
            }
        }
        terminal::say_each("note", &explanation.notes);
        Ok(())
    }
}

fn cause(explanation: &Explanation, position: i64) -> Option<&Cause> {
    let index = explanation.events.binary_search_by_key(&position, |event| event.position);
    explanation.events.get(index.ok()?)
}

/// Lists the events that belong to no listed row.
fn others(explanation: &Explanation) -> Vec<(&Cause, &[Value])> {
    let placed = explanation.rows.iter().flat_map(|row| &row.events);
    let placed: HashSet<i64> = placed.map(|share| share.position).collect();
    explanation
        .events
        .iter()
        .filter(|it| !placed.contains(&it.position))
        .map(|it| (it, &[][..]))
        .collect()
}

fn events_of<'a>(
    explanation: &'a Explanation,
    row: &'a ChangedRow,
) -> Vec<(&'a Cause, &'a [Value])> {
    let events = row.events.iter();
    events.filter_map(|it| Some((cause(explanation, it.position)?, &it.shares[..]))).collect()
}

fn what(event: &Cause) -> String {
    let fields = event.corrected.iter().map(|(field, old, new)| match event.kind.as_str() {
        "void" => format!("{field} was {}", shown(old)),
        _ => format!("{field} {} -> {}", shown(old), shown(new)),
    });
    let kind = format!("{}{}", event.kind, if event.is_candidate { " (candidate)" } else { "" });
    let reason = event.reason.as_ref().map(|reason| format!("reason: {reason}"));
    [kind].into_iter().chain(fields).chain(reason).collect::<Vec<_>>().join(", ")
}

fn heading(explanation: &Explanation, row: &ChangedRow) -> String {
    let mut key = Vec::new();
    let mut changes = Vec::new();
    for (column, name) in explanation.columns.iter().enumerate() {
        let value = |side: &Option<Vec<Value>>| side.as_ref().map(|row| shown(&row[column]));
        let by = Some(signed(&row.change[column])).filter(|by| !by.is_empty());
        match (value(&row.before), value(&row.after)) {
            (old, new) if explanation.key.contains(&column) => {
                key.push(format!("{name} = {}", new.or(old).unwrap_or_default()))
            }
            (Some(old), Some(new)) if old == new => {}
            (Some(old), Some(new)) => {
                let by = by.map(|by| format!(" ({by})")).unwrap_or_default();
                changes.push(format!("{name} {old} -> {new}{by}"))
            }
            (old, new) => changes.push(format!("{name} {}", new.or(old).unwrap_or_default())),
        }
    }
    let kind = match (&row.before, &row.after) {
        (None, _) => "New row",
        (_, None) => "Row gone",
        _ => "Changed",
    };
    let parts = [format!("{kind} {}", key.join(", ")).trim().to_owned(), changes.join(", ")];
    printable(parts.join(": ").trim_end_matches([':', ' ']))
}

fn print_events(columns: &[String], events: &[(&Cause, &[Value])]) -> Result {
    let has_shares = |column: &usize| {
        events.iter().any(|(_, it)| it.get(*column).is_some_and(|it| *it != Value::Null))
    };
    let shared: Vec<usize> = (0..columns.len()).filter(has_shares).collect();
    let mut header =
        names(["event", "entity", "source", "business_time", "record_time", "late", "what"]);
    header.extend(shared.iter().map(|column| columns[*column].clone()));
    let row = |(event, shares): &(&Cause, &[Value])| {
        let cells = [
            event.event_id.clone(),
            format!("{}/{}", event.entity_type, event.entity_id),
            event.source.to_string(),
            event.business_time.clone(),
            event.record_time.clone(),
            output::duration(event.late_seconds),
            what(event),
        ];
        let shares = shared.iter().map(|column| Value::Decimal(signed(&shares[*column])));
        cells.map(Value::Text).into_iter().chain(shares).collect()
    };
    let rows: Vec<Vec<Value>> = events.iter().map(row).collect();
    if rows.is_empty() { Ok(()) } else { output::line(output::table(&header, &rows)) }
}

fn print(explanation: &Explanation) -> Result {
    let Explanation { from, to, columns, rows, row_count, event_count, .. } = explanation;
    let more = |count: usize, noun: &str| match count {
        0 => Ok(()),
        _ => {
            output::line(format!("and {}. A higher --limit lists them", amount(count as u64, noun)))
        }
    };
    let span = if from == to {
        format!("Within version {to}")
    } else {
        format!("From version {from} to {to}")
    };
    output::line(match (*row_count as u64, *event_count as u64) {
        (0, _) => format!("{span}, no row changed."),
        (rows, 0) => format!("{span}, {} changed.", amount(rows, "row")),
        (rows, events) => {
            format!("{span}, {} changed, by {}.", amount(rows, "row"), amount(events, "event"))
        }
    })?;
    for cause in &explanation.other_causes {
        output::line(format!("Cause: {}.", printable(cause)))?;
    }
    for row in rows {
        output::line(format!("\n{}", heading(explanation, row)))?;
        print_events(columns, &events_of(explanation, row))?;
        more(row.event_count - row.events.len(), "more event")?;
    }
    more(row_count - rows.len(), "more row")?;
    let others = others(explanation);
    if !others.is_empty() {
        output::line("\nEvents that are needed, and that cannot be placed in one row:")?;
    }
    print_events(columns, &others)
}

fn print_bridge(format: Format, explanation: &Explanation, bridge: &Bridge) -> Result {
    let total = |version, totals: &[Value]| {
        [Value::Text(format!("at version {version}")), Value::Null]
            .into_iter()
            .chain(totals.to_vec())
            .collect()
    };
    let mut rows: Vec<Vec<Value>> = vec![total(explanation.from, &bridge.before)];
    for part in &bridge.parts {
        let events = part.event_count.map_or(Value::Null, |events| output::count(events as u64));
        let share = |share: &Value| {
            if format == Format::Table { Value::Decimal(signed(share)) } else { share.clone() }
        };
        rows.push(
            [Value::Text(part.label.clone()), events]
                .into_iter()
                .chain(part.shares.iter().map(share))
                .collect(),
        );
    }
    rows.push(total(explanation.to, &bridge.after));
    let header = [&[bridge.by.clone(), "events".to_owned()], &bridge.columns[..]].concat();
    terminal::say_each("cause", &explanation.other_causes);
    output::rows(format, &header, rows.into_iter().map(Ok))
}

/// Prints one line for each event of each row.
fn print_csv(explanation: &Explanation) -> Result {
    let columns = &explanation.columns;
    let mut header =
        names(["change", "position", "entity_type", "entity_id", "event_id", "source"]);
    header.extend(names(["business_time", "record_time", "late_seconds", "what"]));
    let width = header.len();
    header.extend(columns.iter().map(|name| format!("share_of_{name}")));
    let line = |change: &str, (event, shares): (&Cause, &[Value])| {
        let cells = [
            change.to_owned(),
            event.position.to_string(),
            event.entity_type.clone(),
            event.entity_id.clone(),
            event.event_id.clone(),
            event.source.to_string(),
            event.business_time.clone(),
            event.record_time.clone(),
            event.late_seconds.to_string(),
            what(event),
        ];
        cells.map(Value::Text).into_iter().chain(shares.iter().cloned()).collect::<Vec<_>>()
    };
    let mut lines = Vec::new();
    for row in &explanation.rows {
        let change = heading(explanation, row);
        if row.events.is_empty() {
            lines.push(vec![Value::Text(change.clone())]);
        }
        lines.extend(events_of(explanation, row).into_iter().map(|event| line(&change, event)));
    }
    lines.extend(others(explanation).into_iter().map(|event| line("", event)));
    lines.iter_mut().for_each(|line| line.resize(width + columns.len(), Value::Null));
    output::rows(Format::Csv, &header, lines.into_iter().map(Ok))
}
