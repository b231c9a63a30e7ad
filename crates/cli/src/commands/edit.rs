//! `reprise void` and `reprise correct` change stored events by adding new ones. An edit of many
//! events is previewed first, and then applies only to the events that the preview saw.

use clap::{ArgGroup, Args};
use reprise_engine::command::{self, EditEvents};
use reprise_engine::{Answer, Edit, EditOptions, Edited, Outcome, Sample, Value, Version};

use crate::common::Common;
use crate::failure::Result;
use crate::output::{self, amount, count, names};
use crate::store::Store;
use crate::terminal::{self, Progress};

const PLANNED: [&str; 4] = ["to void", "to correct", "to add", "to leave unchanged"];
const DONE: [&str; 4] = ["voided", "corrected", "added", "left unchanged"];

/// Cancel events from now on, or undo an import. Earlier versions still show them
#[derive(Args)]
#[command(group(ArgGroup::new("events").required(true)), after_help = "\
Examples:
  reprise void orders 7f3c9a
  reprise void invoices --where 'Quantity <= 0' --reason 'returns are booked apart'
  reprise void --version 12 --reason 'the file was of another shop'")]
pub struct Void {
    /// The entity type
    #[arg(value_name = "TYPE", required_unless_present = "version", conflicts_with = "version")]
    entity_type: Option<String>,
    /// The events' ids, as `reprise history` shows them
    #[arg(value_name = "EVENT_ID", allow_negative_numbers = true, group = "events")]
    event_ids: Vec<String>,
    /// The events that meet this SQL condition on the columns of history.TYPE
    #[arg(long = "where", value_name = "CONDITION", group = "events", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Undo this commit, as system.versions lists it. What it corrected is current again
    #[arg(long, value_name = "N", group = "events")]
    version: Option<i64>,
    #[command(flatten)]
    consent: Consent,
}

/// Change the events that meet a condition. Earlier versions still show them as they were
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise correct orders --where \"currency = 'cents'\" --set \"amount = amount / 100.0, currency = 'EUR'\"
  reprise correct orders --where '_version = 12' --set \"business_time = business_time - INTERVAL '1 hour'\"")]
pub struct Correct {
    /// The entity type
    #[arg(value_name = "TYPE")]
    entity_type: String,
    /// An SQL condition on the columns of history.TYPE. With `true`, every event meets it
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    condition: String,
    /// A field, business_time, entity_id, event_type, source_system or trace_id, and its new value
    #[arg(long, value_name = "COLUMN = EXPRESSION", required = true)]
    set: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub struct Consent {
    /// Why. system.versions, explain and blame show it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Only show what would change
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
}

impl Void {
    pub fn run(mut self, common: &Common) -> Result {
        let store = common.open()?;
        let entity_type = self.entity_type.unwrap_or_default();
        let edit = match (self.version, self.condition, &self.event_ids[..]) {
            (Some(version), ..) => Edit::Undo(Version(version)),
            (_, Some(condition), _) => Edit::VoidWhere { entity_type, condition },
            (_, _, [event_id]) if !self.consent.dry_run => {
                let void = command::Void {
                    entity_type,
                    event_id: event_id.clone(),
                    reason: self.consent.reason,
                };
                return report_void(common, &store.call(void).finish()?);
            }
            _ => {
                self.consent.yes = !self.consent.dry_run;
                Edit::Void { entity_type, event_ids: self.event_ids }
            }
        };
        self.consent.preview_and_make(common, &store, edit)
    }
}

fn report_void(common: &Common, answer: &Answer) -> Result {
    let is_new = answer.outcome == Outcome::Appended;
    let verb = if is_new { "is" } else { "was already" };
    let sentence = format!("The event {verb} void from version {} on.", answer.version);
    let record = vec![
        ("voided", Value::Bool(is_new)),
        ("position", Value::Integer(answer.position.0)),
        ("version", Value::Integer(answer.version.0)),
    ];
    output::report(common.format(), &sentence, record)
}

impl Correct {
    pub fn run(self, common: &Common) -> Result {
        let Self { entity_type, condition, set, consent } = self;
        let edit = Edit::Correct { entity_type, condition, assignments: set.join("\n,") };
        consent.preview_and_make(common, &common.open()?, edit)
    }
}

impl Consent {
    fn call(
        &self,
        common: &Common,
        store: &Store,
        edit: Edit,
        seen: Option<&Edited>,
        dry_run: bool,
    ) -> Result<Edited> {
        let mut options = EditOptions::default();
        options.reason.clone_from(&self.reason);
        options.timezone.clone_from(&common.timezone);
        options.dry_run = dry_run;
        options.through = seen.map(|preview| preview.through);
        let progress = Progress::spinner(if dry_run { "looking" } else { "changing" });
        store.call_showing(EditEvents { edit, options }, progress).finish()
    }

    fn preview_and_make(&self, common: &Common, store: &Store, edit: Edit) -> Result {
        let preview = if self.yes {
            None
        } else {
            Some(self.call(common, store, edit.clone(), None, true)?)
        };
        self.make(common, store, edit, preview)
    }

    /// Shows the preview and asks, if there is one. Then it makes the edit.
    pub fn make(
        &self,
        common: &Common,
        store: &Store,
        edit: Edit,
        preview: Option<Edited>,
    ) -> Result {
        if let Some(preview) = &preview {
            show(preview);
            if self.dry_run {
                return report(
                    common,
                    preview,
                    format!("Dry run: {}. Nothing was stored.", counts(preview, PLANNED)),
                );
            } else if !self.yes {
                terminal::confirm(
                    &format!("{}. Go ahead?", counts(preview, PLANNED)),
                    "go ahead",
                    "nothing was changed",
                )?;
            }
        }
        let edited = self.call(common, store, edit, preview.as_ref(), false)?;
        let shown = preview.map(|preview| preview.notes).unwrap_or_default();
        let new: Vec<String> =
            edited.notes.iter().filter(|it| !shown.contains(it)).cloned().collect();
        terminal::say_each("note", &new);
        let line = if common.branch.is_some() { "branch" } else { "store" };
        let counts = counts(&edited, DONE);
        let version = edited.version;
        report(common, &edited, format!("{counts}. The {line} is at version {version}."))
    }
}

fn show(preview: &Edited) {
    let row = |sample: &Sample| {
        let entity = format!("{}/{}", sample.entity_type, sample.entity_id);
        let cells = [&sample.event_id, &entity, &sample.business_time, &sample.change];
        cells.map(|cell| Value::Text(cell.clone())).into()
    };
    let rows: Vec<Vec<Value>> = preview.samples.iter().map(row).collect();
    if !rows.is_empty() {
        terminal::say(output::table(&names(["event", "entity", "business_time", "change"]), &rows));
    }
    let more =
        (preview.voided + preview.corrected + preview.added).saturating_sub(rows.len() as u64);
    if more > 0 {
        terminal::say(format!("and {}", amount(more, "more event")));
    }
    terminal::say_each("note", &preview.notes);
}

fn counts(edited: &Edited, verbs: [&str; 4]) -> String {
    let all = [edited.voided, edited.corrected, edited.added, edited.kept].into_iter().zip(verbs);
    let some = all.filter(|(number, _)| *number > 0);
    let parts: Vec<String> =
        some.map(|(number, verb)| format!("{} {verb}", amount(number, "event"))).collect();
    if parts.is_empty() { "No event changes".to_owned() } else { parts.join(", ") }
}

fn report(common: &Common, edited: &Edited, sentence: String) -> Result {
    let record = vec![
        ("voided", count(edited.voided)),
        ("corrected", count(edited.corrected)),
        ("added", count(edited.added)),
        ("unchanged", count(edited.kept)),
        ("version", Value::Integer(edited.version.0)),
    ];
    output::report(common.format(), &sentence, record)
}
