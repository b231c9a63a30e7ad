//! `reprise erase` removes data from every version. That cannot be undone, so it first shows what
//! would go, and asks.

use clap::{ArgGroup, Args};
use reprise_engine::{Erased, Erasure, Value, Version, command};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, amount, count};
use crate::terminal::{self, Progress};

/// Remove an entity, some of its fields or a mistaken import from every version and every file, for good
#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true)), after_help = "\
Examples:
  reprise erase --entity customers/C-17
  reprise erase --entity customers/C-17 --field email,phone
  reprise erase --version 12 --yes

Backups, exports and what subscribers have received are not changed.")]
pub struct Erase {
    /// Every event of this entity. A redelivery of one is dropped as a duplicate
    #[arg(long, value_name = "TYPE/ID", group = "target", value_parser = entity)]
    entity: Option<(String, String)>,
    /// Only the values of this field in the entity's events. The events and their other fields stay. May be repeated
    #[arg(
        long,
        value_name = "FIELD",
        value_delimiter = ',',
        requires = "entity",
        conflicts_with = "version"
    )]
    field: Vec<String>,
    /// The events of this commit, as system.versions lists it. Their ids can be used again
    #[arg(long, value_name = "N", group = "target")]
    version: Option<i64>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Only say what would be erased
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

fn entity(text: &str) -> Result<(String, String), &'static str> {
    let (entity_type, entity_id) =
        text.split_once('/').ok_or("expected TYPE/ID, as in orders/ORD-1")?;
    Ok((entity_type.to_owned(), entity_id.to_owned()))
}

impl Erase {
    pub fn run(self, common: &Common) -> Result {
        let erasure = match self.entity {
            None => Erasure::Version(Version(self.version.unwrap_or(0))),
            Some((entity_type, entity_id)) if self.field.is_empty() => {
                Erasure::Entity { entity_type, entity_id }
            }
            Some((entity_type, entity_id)) => {
                Erasure::Fields { entity_type, entity_id, fields: self.field }
            }
        };
        let store = common.open()?;
        let call = |dry_run: bool| {
            let request = command::Erase { erasure: erasure.clone(), dry_run };
            let progress = Progress::spinner(if dry_run { "looking" } else { "erasing" });
            store.call_showing(request, progress).finish()
        };
        if !self.yes && !self.dry_run {
            confirm(&erasure, &call(true)?)?;
        }
        let erased = call(self.dry_run)?;
        if self.yes || self.dry_run {
            terminal::say_each("warning", &erased.warnings);
        }
        let sentence = match self.dry_run {
            true => format!("Dry run, which would erase {}.", erased.summary.join("; ")),
            false => format!("Version {} erased {}.", erased.version, erased.summary.join("; ")),
        };
        let record = vec![
            ("erased", count(erased.events)),
            ("version", Value::Integer(erased.version.0)),
            ("finished", Value::Bool(!self.dry_run && erased.held_by.is_none())),
        ];
        output::report(common.format(), &sentence, record)?;
        let Some(holder) = erased.held_by else { return Ok(()) };
        Err(Failure::ProblemsFound(format!(
            "no query finds what was erased any more, but old files still hold it, because of {holder}. `reprise maintain` removes those once it has ended"
        )))
    }
}

fn confirm(erasure: &Erasure, preview: &Erased) -> Result {
    terminal::say("This removes, from every version and for good:");
    preview.summary.iter().for_each(|line| terminal::say(format!("  {line}")));
    terminal::say_each("warning", &preview.warnings);
    let part = if matches!(erasure, Erasure::Fields { .. }) { "these values in " } else { "" };
    terminal::confirm(
        &format!("Erase {part}{}?", amount(preview.events, "event")),
        "erase",
        "nothing was erased",
    )
}
