//! Erases an entity, some of its fields or a version, and says beforehand what that would take.
//!
//! The commit hides the events from every version at once. Their bytes go afterwards, from old
//! files, the state of views, runs and the remote archive. A reader or a run can delay that, and
//! then a later command or maintenance finishes it.

use std::time::Duration;

use reprise_model::connector::Role;
use reprise_model::consumer::Topic;
use reprise_model::definition::Rules;
use reprise_model::names::quote;
use reprise_model::{Error, Position, RecordTime, Result, Version, Zone};
use reprise_store::{ErasedField, Loss, Snapshot, Target};
use reprise_views::Views;
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::connectors::dead_letters_of;
use crate::remote_archive::ship;

/// Queries that began before an erasure pin the old files. Most end within these pauses.
const PAUSES_MS: [u64; 5] = [0, 100, 300, 1000, 2000];

const EVERY_BRANCH: &str = "an erasure reaches every branch from the main line";

/// What to erase.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Erasure {
    /// Every event of one entity. Their ids stay taken, so no redelivery brings them back.
    Entity {
        /// Its type.
        entity_type: String,
        /// Its id.
        entity_id: String,
    },
    /// The events of one commit, such as a mistaken import. Their ids become free.
    Version(Version),
    /// The values of some fields in every event of one entity. The events and their other fields
    /// stay, and a redelivery of one is still a duplicate.
    Fields {
        /// Its type.
        entity_type: String,
        /// Its id.
        entity_id: String,
        /// The fields, as SQL names them.
        fields: Vec<String>,
    },
}

/// What an erasure removed, or would remove.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Erased {
    /// How many events went, or lost a field.
    pub events: u64,
    /// Which they are, in words: one line for each entity type.
    pub summary: Vec<String>,
    /// What else it changes, and which copies it cannot reach.
    pub warnings: Vec<String>,
    /// The store's version afterwards.
    pub version: Version,
    /// What still keeps old files with their bytes. Maintenance removes those once it can.
    pub held_by: Option<String>,
}

impl Erasure {
    /// Returns what the store is to erase, and the warnings about the dead letters that go with it.
    fn target(&self, snapshot: &Snapshot) -> Result<(Target, Vec<String>)> {
        Ok(match self.clone() {
            Self::Entity { entity_type, entity_id } => {
                let entity_type = find_type(snapshot, &entity_type)?;
                let erased = dead_letters_of(snapshot.catalog(), &entity_type, &entity_id);
                let target = Target::Entities {
                    entity_type,
                    ids: vec![entity_id],
                    is_expired: false,
                    dead_letters: erased.letters,
                };
                (target, erased.warnings)
            }
            Self::Version(version) => (Target::Version(version), Vec::new()),
            Self::Fields { entity_type, entity_id, fields } => {
                let entity_type = find_type(snapshot, &entity_type)?;
                let find = |name: &String| find_field(snapshot, &entity_type, name);
                let fields = fields.iter().map(find).collect::<Result<_>>()?;
                let erased = dead_letters_of(snapshot.catalog(), &entity_type, &entity_id);
                let target = Target::Values {
                    entity_type,
                    entity_id: Some(entity_id),
                    fields,
                    dead_letters: erased.letters,
                };
                (target, erased.warnings)
            }
        })
    }

    fn preview(&self, before: &Snapshot) -> Result<(Target, Erased)> {
        let (target, of_letters) = self.target(before)?;
        let losses = &before.losses(&target)?;
        let (subject, origin) = match self {
            Self::Entity { entity_type, entity_id }
            | Self::Fields { entity_type, entity_id, .. } => (
                format!("the entity {} of {}", quote(entity_id), quote(entity_type)),
                String::new(),
            ),
            Self::Version(version) => {
                let info = before.version(*version)?;
                if info.events == 0 {
                    return Err(Error::not_found(format!(
                        "version {version} has no events to erase"
                    )));
                }
                (format!("version {version}"), format!(" ({} {})", info.kind, quote(&info.source)))
            }
        };
        let on_branches = branch_summaries(before, &target, losses)?;
        if losses.is_empty() && on_branches.is_empty() {
            let missing =
                if matches!(self, Self::Fields { .. }) { "such values" } else { "events" };
            return Err(Error::not_found(format!("{subject}{origin} has no {missing} to erase")));
        }
        let zone = before.catalog().zone()?;
        let counts = losses.iter().map(|loss| loss.affected().len());
        let summaries = losses.iter().map(|loss| summary(loss, &zone) + &origin);
        let erased = Erased {
            events: counts.chain(on_branches.iter().map(|(count, _)| *count)).sum(),
            summary: summaries.chain(on_branches.into_iter().map(|(_, line)| line)).collect(),
            warnings: [warnings(before, &target, losses)?, of_letters].concat(),
            version: before.catalog().version,
            held_by: None,
        };
        Ok((target, erased))
    }
}

/// Looks on the main line, and then on each branch, as a type or a field may exist only there.
fn on_any_line<T>(main: &Snapshot, find: impl Fn(&Snapshot) -> Result<T>) -> Result<T> {
    find(main).or_else(|error| main.branches().iter().find_map(|it| find(it).ok()).ok_or(error))
}

fn find_type(main: &Snapshot, name: &str) -> Result<String> {
    on_any_line(main, |line| Ok(line.table(name)?.0.to_owned()))
}

fn find_field(main: &Snapshot, entity_type: &str, name: &str) -> Result<ErasedField> {
    for line in main.branches().iter().chain([main]) {
        if let Ok((_, table)) = line.table(entity_type) {
            table.definition().check_erasable(name)?;
        }
    }
    on_any_line(main, |line| {
        let definition = line.table(entity_type)?.1.definition();
        Ok(ErasedField { column: definition.fields.named(name)?.column.clone(), before: None })
    })
}

/// Returns the words that come before the number of events, such as `'email' in `.
fn lost_fields<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> String {
    let names = losses.into_iter().flat_map(|loss| loss.values.keys());
    let names: Vec<String> = names.map(|name| quote(name)).collect();
    if names.is_empty() { String::new() } else { format!("{} in ", names.join(", ")) }
}

fn summary(loss: &Loss, zone: &Zone) -> String {
    let [first, last] = <[i64; 2]>::from(loss.business_times)
        .map(|micros| zone.format(RecordTime::from_micros(micros)));
    let fields = lost_fields([loss]);
    let entity_type = quote(&loss.entity_type);
    match loss.affected().len() {
        1 => format!("{fields}1 event of {entity_type}, at {first}"),
        count => format!("{fields}{count} events of {entity_type}, from {first} to {last}"),
    }
}

/// Returns a count and a line of the summary for each branch that loses events of its own.
fn branch_summaries(
    main: &Snapshot,
    target: &Target,
    of_main: &[Loss],
) -> Result<Vec<(u64, String)>> {
    let mut summaries = Vec::new();
    for fork in main.catalog().forks() {
        let losses = main.line(Some(fork.id))?.losses_with_parent(target, of_main)?;
        let affected = losses.iter().map(Loss::affected);
        let count: u64 = affected.map(|it| it.len() - it.rank(fork.position.0 as u64)).sum();
        let noun = if count == 1 { "event" } else { "events" };
        let line = format!(
            "{}{count} {noun} that only the branch {} has",
            lost_fields(&losses),
            quote(&fork.name)
        );
        if count > 0 {
            summaries.push((count, line));
        }
    }
    Ok(summaries)
}

fn warnings(snapshot: &Snapshot, target: &Target, losses: &[Loss]) -> Result<Vec<String>> {
    let catalog = snapshot.catalog();
    let kept_fields = losses.iter().filter(|loss| loss.keeps_fields).map(|loss| {
        format!(
            "the fields that this version added or widened in {} stay, as later versions may use them",
            quote(&loss.entity_type)
        )
    });
    let has_readers = |loss: &Loss| {
        catalog.views().next().is_some()
            || catalog.tables[&loss.entity_type].definition().rules != Rules::default()
    };
    let reverted = losses.iter().filter(|it| it.reverts_fields_of.is_some() && has_readers(it));
    let reverted = reverted.map(|loss| {
        format!(
            "the fields that this version added to {} go too. Rules for them stay, and a view that reads one fails until it comes again",
            quote(&loss.entity_type)
        )
    });
    let filters = catalog.consumers.iter().filter_map(|(name, consumer)| {
        let (Topic::Events(filter), id) = (&consumer.topic, target.named_id()?) else {
            return None;
        };
        let advice = || {
            format!(
                "the filter of the consumer {} names this id. DROP CONSUMER removes it",
                quote(name)
            )
        };
        filter.entity_ids.iter().any(|named| named == id).then(advice)
    });
    let first = losses.iter().filter_map(|loss| loss.affected().min()).min();
    let since = first.map(|first| snapshot.version_holding(Position(first as i64))).transpose()?;
    let is_changed = |version: &Version| since.as_ref().is_some_and(|it| *version >= it.version);
    let changed_tags = catalog.tags.iter().filter(|(_, version)| is_changed(version));
    let changed_tags: Vec<String> = changed_tags.map(|(name, _)| quote(name)).collect();
    let tags = (!changed_tags.is_empty())
        .then(|| format!("the answers at these tags change: {}", changed_tags.join(", ")));
    let follows_a_view =
        catalog.consumers.values().any(|it| matches!(it.topic, Topic::Changelog(_)))
            || catalog
                .connectors
                .values()
                .any(|it| it.connector.role == Role::Sink && it.connector.url.starts_with("kafka"));
    let followers = follows_a_view.then(|| {
        "whoever follows the changelog of a view that reads these events gets a reset, and then the view's rows"
            .to_owned()
    });
    Ok(kept_fields.chain(reverted).chain(tags).chain(filters).chain(followers).collect())
}

impl Engine {
    pub fn preview_erasure(&self, erasure: &Erasure) -> Result<Erased> {
        self.require_main_line(EVERY_BRANCH)?;
        erasure.preview(&self.store.snapshot()?).map(|(_, erased)| erased)
    }

    pub fn erase(&self, erasure: &Erasure) -> Result<Erased> {
        self.require_main_line(EVERY_BRANCH)?;
        let mut preview = None;
        let version = self.store.erase(|snapshot| {
            let (target, erased) = erasure.preview(snapshot)?;
            preview = Some(erased);
            Ok(target)
        });
        let erased = version.and_then(|version| match preview.zip(version) {
            Some((erased, version)) => Ok(Erased { version, ..erased }),
            None => Err(Error::bug("an erasure had nothing to erase")),
        });
        // This also finishes an earlier try, after which there is nothing left to erase.
        let mut held_by = None;
        for pause in PAUSES_MS {
            self.store.clock().sleep(Duration::from_millis(pause));
            // The erasure stands, so a failure here must not say that nothing was stored.
            held_by =
                self.finish_erasure().unwrap_or_else(|error| Some(format!("a failure ({error})")));
            if held_by.is_none() {
                break;
            }
        }
        let erased = Erased { held_by, ..erased? };
        ship(self, true).map(|()| erased)
    }

    /// Removes what is left of the last erasure, or says what keeps it.
    pub(crate) fn finish_erasure(&self) -> Result<Option<String>> {
        if self.store.snapshot()?.unfinished_erasure().is_none() {
            return Ok(None);
        }
        let swept = self.store.sweep()?;
        match (self.erase_beside_store()?, swept) {
            (Some(name), _) => Ok(Some(format!("the run {}, which is under way", quote(&name)))),
            (None, None) => Ok(Some("a reader that began before".to_owned())),
            (None, Some(erasure)) => self.store.note_swept(erasure).map(|()| None),
        }
    }

    /// Removes erased events from the state of views and from runs. Returns a run that is in the way.
    pub(crate) fn erase_beside_store(&self) -> Result<Option<String>> {
        self.on_views(Views::remove_unused)?;
        let snapshot = self.store.snapshot()?;
        let time = snapshot.version(snapshot.catalog().last_erasure())?.record_time;
        let erased_for = |branch: Option<u64>, start: RecordTime| {
            let of_line = |line: Snapshot| {
                Ok::<_, Error>(line.erased_positions()? | line.redacted_since(start)?)
            };
            // Nothing tells any more which events a dropped branch had at its positions.
            let erased = snapshot.line(branch).ok().map(of_line).transpose()?;
            Ok(move |position: i64| erased.as_ref().is_none_or(|it| it.contains(position as u64)))
        };
        Ok(self.runs().erase(time, erased_for)?.into_iter().next())
    }
}
