//! Takes credentials and personal values out of a case.
//!
//! All events are read first, so that a value which one of them shows to be personal is replaced in
//! every other too. The key of the stand-ins is random, and is kept nowhere.

use std::collections::{BTreeSet, HashMap, HashSet};

use reprise_model::names::alternatives;
use reprise_model::schema::Schemas;
use reprise_model::value::Number;
use reprise_model::{Error, Event, Payload, Result};
use serde_json::Value;

use super::{Case, Entry, personal};
use crate::given::Given;
use crate::message::{
    Message, Pattern, REDACTED, Step, Substitutes, as_text, edit, form_path, grpc, multipart,
};
use crate::rewrite::{ParsedEvent, is_distinct};
use crate::secrets::{Concealer, labelled, names, renew_kept_headers};
use crate::{placeholder, tags};

/// `--unmask` uses this name for the bodies that cannot be looked into.
const BINARY: &str = "binary";
const TEXT: &str = "(a body of text)";
/// These headers only say how to read a call, so they are never masked.
const TECHNICAL_HEADERS: [&str; 5] =
    ["content-type", "content-encoding", "accept", "accept-encoding", "traceparent"];

pub struct CaseMasks {
    key: [u8; 32],
    concealer: Concealer,
    schemas: Schemas,
    masked: Vec<Given<Pattern>>,
    unmasked: Vec<Given<Pattern>>,
    /// Maps each real value to its stand-in.
    stand_ins: HashMap<String, String>,
    /// These values stand in fields that are not to be masked.
    spared: HashSet<String>,
    /// These patterns have matched. `names` has the names of all fields, to suggest for one that
    /// has not.
    matched: BTreeSet<String>,
    names: BTreeSet<String>,
    /// If this is set, each stand-in is a placeholder, which equals any value in a comparison.
    pub gives_placeholders: bool,
}

/// Lists the names of a case's fields by what became of their values.
#[derive(Default)]
pub struct Listing {
    pub credentials: BTreeSet<String>,
    pub masked: BTreeSet<String>,
    pub remaining: BTreeSet<String>,
}

fn label(path: &[Step]) -> String {
    match path {
        [Step::Header(name)] => format!("header:{name}"),
        [Step::Segment(_)] => "path".to_owned(),
        _ => Step::last_name(path).unwrap_or(TEXT).to_owned(),
    }
}

fn messages(parsed: &mut ParsedEvent) -> impl Iterator<Item = &mut Message> {
    parsed.call.iter_mut().flat_map(|call| [&mut call.request, &mut call.response])
}

/// Shows each value of an event with its path. A body that is only text has none.
fn visit(entry: &Entry, schemas: &Schemas, see: &mut dyn FnMut(&[Step], &str)) -> Result<()> {
    let mut parsed = entry.parsed()?;
    see(&[Step::Name("entity_id".to_owned())], &parsed.stored.event.entity_id);
    for message in messages(&mut parsed) {
        let mut has_values = false;
        message.edited_body(&mut |_, _| {
            has_values = true;
            None
        });
        if let Some(bytes) = message.unstructured().filter(|_| !has_values) {
            see(&[], &String::from_utf8_lossy(&bytes));
        }
    }
    let edited = parsed.edit(schemas, &mut |path, value| {
        see(path, value);
        None
    });
    edited
        .map_err(|error| error.at(format!("{} cannot be masked", tags::name(&entry.stored.event))))
}

/// Finds the parts of a body that are neither text nor gRPC.
fn binary_parts(message: &Message) -> Vec<std::ops::Range<usize>> {
    let bytes = &message.body.0;
    let content_type = message.header("content-type");
    let parts = multipart::parts(bytes, content_type)
        .map(|all| all.into_iter().map(|it| it.content).collect());
    let mut parts: Vec<_> = parts.unwrap_or_else(|| std::iter::once(0..bytes.len()).collect());
    parts.retain(|part| {
        as_text(&bytes[part.clone()]).is_none() && grpc::messages(bytes, content_type).is_none()
    });
    parts
}

impl CaseMasks {
    pub fn new(masked: &[Given<Pattern>], unmasked: &[Given<Pattern>], schemas: &Schemas) -> Self {
        Self {
            key: rand::random(),
            concealer: Concealer::new(&rand::random::<u128>().to_string(), &[]),
            schemas: schemas.clone(),
            masked: masked.to_vec(),
            unmasked: unmasked.to_vec(),
            stand_ins: HashMap::new(),
            spared: HashSet::new(),
            matched: BTreeSet::new(),
            names: BTreeSet::new(),
            gives_placeholders: false,
        }
    }

    /// Returns the masked case. A value for which `is_harmless` holds needs no mask, whatever it
    /// looks like.
    pub fn apply(&mut self, case: &Case, is_harmless: impl Fn(&str) -> bool) -> Result<Case> {
        let case = self.concealed(case)?;
        for entry in &case.entries {
            visit(entry, &self.schemas.clone(), &mut |path, value| {
                self.survey(path, value);
                self.survey_table(value);
            })?;
            let ParsedEvent { stored, call } = entry.parsed()?;
            match (&call, &stored.event.payload) {
                (Some(call), _) => {
                    self.survey_text(&call.request.body.0);
                    self.survey_text(&call.response.body.0);
                }
                (None, Payload::Json(text)) => self.survey_text(text.as_bytes()),
                _ => {}
            }
            self.survey_shapes(&stored.event.event_id);
        }
        let is_secret = |new: &str| placeholder::is_in(new) && !self.gives_placeholders;
        self.stand_ins
            .retain(|old, new| is_secret(new) || !(self.spared.contains(old) || is_harmless(old)));
        let substitutes = self.substitutes();
        rewritten(&case, &self.schemas, &substitutes, &|path, value| {
            self.masked_value(path, value, &substitutes)
        })
    }

    pub fn substitutes(&self) -> Substitutes {
        let distinct = self.stand_ins.iter().filter(|(old, _)| is_distinct(old));
        Substitutes::new(distinct.map(|(old, new)| (&**old, &**new)))
    }

    /// Pairs each stand-in with its real value.
    pub fn real_values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.stand_ins.iter().map(|(old, new)| (&**new, &**old))
    }

    /// Fails for a pattern that has matched nothing. A misspelled name would leave values in the
    /// clear, or hide the bug.
    pub fn check(&self) -> Result<()> {
        let masked = self.masked.iter().map(|pattern| ("--mask", pattern));
        let mut all = masked.chain(self.unmasked.iter().map(|pattern| ("--unmask", pattern)));
        let Some((flag, pattern)) = all.find(|(_, it)| !self.matched.contains(&it.to_string()))
        else {
            return Ok(());
        };
        let others =
            alternatives(&pattern.last_name(), "fields", self.names.iter().map(String::as_str));
        Err(Error::invalid(format!(
            "{flag} {pattern} matches no field of the selected events. {others}"
        )))
    }

    fn keeps_binary(&self) -> bool {
        self.unmasked.iter().any(|pattern| pattern.to_string() == BINARY)
    }

    /// Gives all credentials placeholders. A recording has them for most, but not for those that
    /// were kept, and an old or an imported one may have none. Bodies also lose their compression
    /// here, and their binary parts.
    fn concealed(&mut self, case: &Case) -> Result<Case> {
        let mut named = Vec::new();
        for entry in &case.entries {
            let mut parsed = entry.parsed()?;
            for message in messages(&mut parsed) {
                renew_kept_headers(message, |_| true);
                if let Some(bytes) = message.decoded().map(Vec::from) {
                    message.set_decoded(bytes);
                }
                for part in binary_parts(message) {
                    self.matched.insert(BINARY.to_owned());
                    if !self.keeps_binary() {
                        message.body.0[part].fill(0);
                    }
                }
            }
            let found = parsed.call.as_mut().map(|call| self.concealer.replace_named(call));
            if let Some(found) = &found {
                self.concealer.remember(found);
            }
            named.push((entry, parsed, found));
        }
        let mut entries = Vec::new();
        for (entry, ParsedEvent { mut stored, call }, found) in named {
            if let Some((mut call, found)) = call.zip(found) {
                self.stand_ins.extend(self.concealer.replace_elsewhere(&mut call, found).0);
                stored.event.payload = call.payload()?;
            }
            entries.push(Entry {
                stored,
                is_warm_up: entry.is_warm_up,
                expected: entry.expected.clone(),
            });
        }
        Ok(case.with_entries(entries))
    }

    fn is_by_name(&self, path: &[Step], value: &str) -> bool {
        let is_asked = self.masked.iter().any(|pattern| pattern.matches(path));
        (is_asked && !["", "true", "false"].contains(&value)) || personal::is_by_name(path, value)
    }

    fn survey(&mut self, path: &[Step], value: &str) {
        let matching = self.masked.iter().chain(&self.unmasked).filter(|it| it.matches(path));
        self.matched.extend(matching.map(ToString::to_string));
        self.names.insert(label(path));
        let is_open = !placeholder::is_in(value) && value != REDACTED;
        if is_open && is_credential(path, value) {
            self.stand_ins.insert(value.to_owned(), placeholder::of(&self.key, value));
        } else if self.unmasked.iter().any(|pattern| pattern.matches(path)) {
            self.spared.extend(personal::by_shape(value).chain([value]).map(str::to_owned));
        } else if is_open && self.is_by_name(path, value) {
            self.add(value);
            // A letter may greet its reader by one part of the name.
            let words =
                value.split_whitespace().filter(|word| word.starts_with(char::is_uppercase));
            for word in words.filter(|_| personal::is_a_persons_name(path, value)) {
                self.add(word);
                self.add(&word.to_uppercase());
            }
        }
        self.survey_shapes(value);
    }

    /// Finds what lies outside a body's values, or has a label that is no member's name.
    fn survey_text(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        let is_json = edit::as_json(&text).is_some();
        match is_json {
            true => edit::member_names(&text).for_each(|name| self.survey_shapes(name)),
            false if as_text(bytes).is_some_and(|it| it.trim_start().starts_with('<')) => {
                self.survey_shapes(&text)
            }
            false => {}
        }
        let see = |name: &str, value: &str| {
            self.survey(&form_path(name), value.trim());
            None
        };
        if is_json {
            labelled::edit_in_json(bytes, see)
        } else {
            labelled::edit(bytes, see)
        };
    }

    /// The first line of CSV names the values below it.
    fn survey_table(&mut self, text: &str) {
        let Some((first, _)) = text.split_once('\n') else { return };
        let Some(separator) = b"\t;,".iter().find(|it| first.as_bytes().contains(it)) else {
            return;
        };
        let mut table =
            csv::ReaderBuilder::new().delimiter(*separator).from_reader(text.as_bytes());
        let names = table.headers().cloned().unwrap_or_default();
        for row in table.records().flatten() {
            for (name, value) in names.iter().zip(&row) {
                self.survey(&[Step::Name(name.trim().to_owned())], value.trim());
            }
        }
    }

    fn survey_shapes(&mut self, text: &str) {
        personal::by_shape(text).for_each(|value| self.add(value));
    }

    /// A long number is also sought without what stands between its digits.
    fn add(&mut self, value: &str) {
        let digits = personal::digits(value);
        let is_number = !value.contains(char::is_alphabetic) && digits.len() > 8;
        for value in [value].into_iter().chain(is_number.then_some(&*digits)) {
            if !self.stand_ins.contains_key(value) {
                let new = match self.gives_placeholders {
                    true => placeholder::of(&self.key, value),
                    false => personal::stand_in(&self.key, value),
                };
                self.stand_ins.insert(value.to_owned(), new);
            }
        }
    }

    fn masked_value(
        &self,
        path: &[Step],
        value: &str,
        substitutes: &Substitutes,
    ) -> Option<String> {
        let is_certain =
            is_distinct(value) || is_credential(path, value) || self.is_by_name(path, value);
        match (path, self.stand_ins.get(value).filter(|_| is_certain)) {
            ([Step::Header(name)], _) if TECHNICAL_HEADERS.contains(&name.as_str()) => None,
            (_, Some(new)) => Some(new.clone()),
            // This is a binary message of a WebSocket.
            ([Step::Index(_), Step::Name(name)], _) if name == "base64" && !self.keeps_binary() => {
                Some(value.replace(|it| it != '=', "A"))
            }
            // The digits of one number may occur within another, and JSON in a text is taken apart next.
            _ if Number::parse(value).is_some()
                || edit::as_json(value).is_some_and(|it| it.starts_with(['{', '['])) =>
            {
                None
            }
            _ => {
                let masked = substitutes.in_text(value);
                self.concealer.replace_in(masked.as_deref().unwrap_or(value)).or(masked)
            }
        }
    }

    /// Lists which fields of a masked case are credentials, are masked, or are left as recorded.
    pub fn listing(&self, case: &Case) -> Result<Listing> {
        let mut listing = Listing::default();
        let real = Substitutes::new(self.real_values());
        let stand_ins: HashSet<&str> = self.real_values().map(|(it, _)| it).collect();
        for entry in &case.entries {
            visit(entry, &self.schemas, &mut |path, value| {
                let is_secret = placeholder::is_in(value) || value == REDACTED;
                let is_masked = real.in_text(value).is_some();
                if is_secret {
                    listing.credentials.insert(label(path));
                } else if is_masked {
                    listing.masked.insert(label(path));
                }
                // A text in which only some words are masked is in both lists.
                let is_whole = stand_ins.contains(value) || is_credential(path, value);
                let is_open =
                    !is_whole && (value.contains(char::is_whitespace) || !(is_secret || is_masked));
                if is_open {
                    listing.remaining.insert(label(path));
                }
            })?;
            if messages(&mut entry.parsed()?).any(|message| !binary_parts(message).is_empty()) {
                let names =
                    if self.keeps_binary() { &mut listing.remaining } else { &mut listing.masked };
                names.insert(BINARY.to_owned());
            }
        }
        Ok(listing)
    }
}

fn is_credential(path: &[Step], value: &str) -> bool {
    let name = Step::last_name(path).filter(|_| !matches!(path, [Step::Segment(_)]));
    !["", "true", "false"].contains(&value)
        && name.is_some_and(|name| names::is_credential(name, value, false))
}

/// Returns the case with new values. `edit` gives those that have a path, and `substitutes` gives
/// all others.
pub fn rewritten(
    case: &Case,
    schemas: &Schemas,
    substitutes: &Substitutes,
    edit: &dyn Fn(&[Step], &str) -> Option<String>,
) -> Result<Case> {
    let replace = |text: &mut String| {
        if let Some(new) = substitutes.in_text(text) {
            *text = new;
        }
    };
    let mut entries = Vec::new();
    for entry in &case.entries {
        let mut parsed = entry.parsed()?;
        parsed.edit(schemas, &mut |path, value| edit(path, value))?;
        parsed.replace_outside_values(substitutes)?;
        let Event { entity_id, event_id, event_type, source_system, trace_id, .. } =
            &mut parsed.stored.event;
        if let Some(new) = edit(&[Step::Name("entity_id".to_owned())], entity_id) {
            *entity_id = new;
        }
        let mut expected = entry.expected.clone();
        let others = expected
            .body
            .iter_mut()
            .chain(&mut expected.location)
            .chain(expected.calls.iter_mut().flatten());
        [event_id, event_type, source_system, trace_id].into_iter().chain(others).for_each(replace);
        entries.push(Entry { stored: parsed.stored, is_warm_up: entry.is_warm_up, expected });
    }
    let mut case = case.with_entries(entries);
    // A condition's words and numbers are its own. Only its texts can be an event's values.
    if let Some(condition) = &mut case.criteria.fails_when {
        let mut pieces: Vec<String> = condition.split('\'').map(str::to_owned).collect();
        pieces.iter_mut().skip(1).step_by(2).for_each(replace);
        *condition = pieces.join("'");
    }
    if let Some(Value::String(template)) = case.settings.0.get_mut("template") {
        replace(template);
    }
    Ok(case)
}
